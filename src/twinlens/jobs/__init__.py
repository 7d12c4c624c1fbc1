"""One module per verb. The stages that they share are in stages/."""
