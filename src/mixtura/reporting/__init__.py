"""Text and progress output."""
