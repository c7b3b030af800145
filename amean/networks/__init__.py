"""Backbones, heads, discriminators and the cache of frozen features."""
