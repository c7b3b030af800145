"""A trained model on disk: saving, loading, predicting and exporting."""
