"""The HTML report, made from a run's record and results."""
