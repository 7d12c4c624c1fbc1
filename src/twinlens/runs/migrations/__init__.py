"""What earlier releases stored, in the present formats."""
