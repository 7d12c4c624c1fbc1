"""Continuing a pretrained encoder on a set of images within a time budget."""
