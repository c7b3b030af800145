"""The commands of `dvc.yaml`. A stage reads the params and calls the library."""
