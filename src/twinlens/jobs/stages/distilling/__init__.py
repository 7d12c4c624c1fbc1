"""Teaching a small model a run's answers."""
