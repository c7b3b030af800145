"""One training run: its execution, its fingerprint and its MLflow record."""
