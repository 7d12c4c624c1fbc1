"""From one image's bytes to its pixels."""
