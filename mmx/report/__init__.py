"""The HTML report and the drawn images, from NumPy records."""
