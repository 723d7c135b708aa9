"""Tables whose own metadata says which files and rows are live."""
