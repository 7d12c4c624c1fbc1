"""Which tags apply? Taught by --labels with --tags."""
