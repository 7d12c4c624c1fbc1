"""From embeddings and a few labels to a classifier and a verdict: arrays in, arrays out."""
