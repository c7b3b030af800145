"""Validated settings. Nothing here imports torch, so invalid input is rejected quickly."""
