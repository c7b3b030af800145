"""Optuna studies that need no target labels."""
