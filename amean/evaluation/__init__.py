"""Accuracy and negative transfer: the only reader of target labels."""
