"""Cheap tests on a subsample, which propose the interactions that are worth fitting."""
