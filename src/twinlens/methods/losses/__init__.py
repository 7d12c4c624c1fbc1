"""The papers' losses, which twinlens.losses offers."""
