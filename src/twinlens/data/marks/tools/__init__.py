"""One reader of shapes for each labelling tool."""
