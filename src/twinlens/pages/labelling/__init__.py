"""The labelling page: its state, its server, and its files."""
