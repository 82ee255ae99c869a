"""What `fit` makes of an admission: the answer, its causes, and changes that would help."""
