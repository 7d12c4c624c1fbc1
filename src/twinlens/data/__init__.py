"""Files to pixels, views and examples."""
