"""The papers' losses as plain functions of tensors."""
