"""What `pretrain` makes of a recipe."""
