"""The page for regions, objects and defects, and the one that asks which is wanted."""
