"""Scans the source in tiles, and keeps what the methods need in the run folder."""
