"""A selection with its reasons and warnings, and the files that it is exported as."""
