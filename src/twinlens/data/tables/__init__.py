"""Tables of labels in, and tables of results out."""
