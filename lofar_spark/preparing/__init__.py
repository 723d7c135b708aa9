"""Turns the store into training shards."""
