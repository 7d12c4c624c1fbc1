"""Frozen, typed settings. Nothing here imports torch, so help appears at once."""
