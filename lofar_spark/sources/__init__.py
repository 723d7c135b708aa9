"""Finds and opens the logs: listings, Parquet, table formats and converted files."""
