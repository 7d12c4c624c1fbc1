"""Marked regions, from the files that people have: masks, and the exports of labelling tools."""
