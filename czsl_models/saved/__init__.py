"""A saved model: its files, and the rules by which a tagger turns scores into answers."""
