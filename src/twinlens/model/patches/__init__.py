"""Answers for every place in an image: patch tokens, tiles, and the maps made of them."""
