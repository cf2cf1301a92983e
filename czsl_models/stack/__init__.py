"""`stack`: `gda` on several depths of the backbone, and the text, with learned weights."""
