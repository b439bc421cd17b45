"""Bases that the shipped configs share."""
