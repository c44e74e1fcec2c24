"""Fallbacks that all threads share. NumPy still does the work, a piece at a time."""
