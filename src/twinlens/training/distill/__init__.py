"""Teaching a small network a model's answers."""
