"""Finding and decoding images, label tables, the pixel cache and batched views."""
