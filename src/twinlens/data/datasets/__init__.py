"""Finding the images in folders, lists and shards."""
