"""Is something wrong, and where? Taught by --good."""
