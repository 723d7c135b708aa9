"""LO-FAR's local estimator and aggregation, which are the paper's stages 4 and 5."""
