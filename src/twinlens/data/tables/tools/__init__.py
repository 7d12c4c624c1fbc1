"""Labels as other tools write them, turned into plain rows; and predictions for those tools."""
