"""Statistical inference on a fitted mixture."""
