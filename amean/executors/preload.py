"""The fork server imports this, so that no worker spends seconds on imports."""
# ruff: noqa: F401

from contextlib import suppress

from amean.startup import freeze_imports

with freeze_imports():
    import sklearn.cluster
    import sklearn.mixture
    import torch._dynamo  # torch.optim imports it on first use

    import amean.runs.training

    with suppress(ImportError):  # untracked jobs run without MLflow
        import amean.runs.tracking
