"""Losses and label-free scores, as pure functions."""
