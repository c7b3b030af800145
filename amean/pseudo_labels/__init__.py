"""Pseudo-labels for a target, from a model's outputs and a kNN graph of the samples."""
