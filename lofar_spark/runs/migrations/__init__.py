"""Translates what earlier releases stored, as it is read, so that no other code knows of it."""
