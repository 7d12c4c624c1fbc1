"""A question from another package, whose answer is a number."""
