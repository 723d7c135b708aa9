"""Reads CSV and JSON Lines, and the lists and numbers that were saved as text."""
