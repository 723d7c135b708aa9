"""From a ranking to a decision: selection, cost, overlap and drift."""
