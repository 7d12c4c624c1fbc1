"""Decoded pixels and arrays on disk, read by rows."""
