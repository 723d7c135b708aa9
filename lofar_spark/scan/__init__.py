"""The scan engine: one runner, which feeds analyzers from either of two readers."""
