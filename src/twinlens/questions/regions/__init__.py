"""Which pixels are what? Taught by --masks."""
