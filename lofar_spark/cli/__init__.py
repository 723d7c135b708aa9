"""The `lofar` command: arguments in, messages out."""
