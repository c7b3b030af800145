"""Gaussian classes, and a blend of domains that are each shifted toward another class."""

import numpy as np

MEANS = np.random.default_rng(0).normal(size=(12, 48)).astype(np.float32)


def draw_features(labels, shift=0.0, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.5, (len(labels), MEANS.shape[1]))
    return (MEANS[labels] + shift + noise).astype(np.float32)


def draw_blend(seed=2):
    """Features, labels of five classes, and three domains."""
    labels, domains = np.arange(300) % 5, np.arange(300) % 3
    shifts = 1.1 * MEANS[:3] + 0.7 * MEANS[9:]
    return draw_features(labels, shifts[domains], seed), labels, domains


def embed_features(features, subspace=0):
    """Rotate into 384 dimensions. Sets in different subspaces are unrelated, as fields are."""
    rng = np.random.default_rng(subspace)
    basis, offset = rng.normal(size=(features.shape[1], 384)), 5 * rng.normal(size=384)
    return (features @ basis + offset).astype(np.float32)
