"""Calibrated confidence, accuracy estimates, unknown classes, drift, and images to review."""
