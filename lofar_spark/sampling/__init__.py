"""Chooses the sampled rows, and gives each a role."""
