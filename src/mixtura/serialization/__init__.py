"""The saved format: a model's explicit state, its encoding in a file, and migrations between versions."""
