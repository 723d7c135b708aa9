"""Chooses a size for each table: its rows, its width and its precision."""
