"""The run folder: what it holds, and how it is opened, locked and resumed."""
