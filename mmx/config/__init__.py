"""Finding, reading, checking, fitting and storing configs."""
