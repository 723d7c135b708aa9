"""Chooses the features to keep, and exports that choice."""
