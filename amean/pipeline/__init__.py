"""The DVC pipeline: the grid of runs, and the work of its stages."""
