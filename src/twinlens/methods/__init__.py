"""One module per paper: heads, state and loss."""
