"""Embeddings as points with neighbours."""
