"""Point set files: one module per format, and `dispatch` to select among them."""
