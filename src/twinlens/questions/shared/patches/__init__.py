"""What the questions that answer with a map share. This folder is no question itself."""
