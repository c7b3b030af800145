"""`BlendedTargetClassifier`: feature arrays in, labels out."""

MIN_TARGET_SIZE = 16
"""A target with fewer distinct samples, or fewer than there are classes, is not adapted to."""
