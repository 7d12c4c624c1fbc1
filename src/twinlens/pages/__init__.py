"""All wording: the console's lines, the report and the labelling page."""
