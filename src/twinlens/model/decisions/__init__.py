"""From probabilities to decisions, and what a random audit lets them promise."""
