"""Readers, the prepared image store, sampling and batched augmentation."""
