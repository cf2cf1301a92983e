"""`czsl label`: a page on this machine that shows pictures, keeps their labels, and ships a model."""
