"""What the questions that can be audited share: promises, shares, and their part of the report."""
