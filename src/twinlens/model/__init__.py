"""The saved model: load, predict, embed and export."""
