"""Using a saved model: its candidates and answers, labelling many pictures, and exporting it."""
