"""The joint ranking: what each feature adds to an additive model of those ranked above it."""
