"""Looks in the sample for what would make a score mislead: leaks, repeats and changes over time."""
