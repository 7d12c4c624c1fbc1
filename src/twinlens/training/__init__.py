"""The one training loop, with its schedules, optimisers and checkpoints."""
