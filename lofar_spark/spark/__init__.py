"""Starts Spark and runs work on it. No other package goes beyond the DataFrame API."""
