"""Validated settings: one typed section for each command."""
