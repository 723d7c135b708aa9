"""LO-FAR for one feature: arrays in, numbers out. No Spark and no I/O."""
