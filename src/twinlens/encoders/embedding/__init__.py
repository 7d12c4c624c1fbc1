"""From pixels to embeddings, by the one loop, and from embeddings to answers."""
