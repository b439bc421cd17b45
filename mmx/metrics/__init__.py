"""Scores from NumPy records, whichever runtime made the predictions."""
