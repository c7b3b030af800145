"""A run's key. Equal keys mean equal settings, data, weights and code."""

from amean.files import compute_digest
from amean.networks.feature_cache import compute_weights_fingerprint
from amean.runs.fingerprint import compute_code_fingerprint
from amean.training.run_config import RunConfig


def list_entry_modules(method: str, caller_module: str) -> list[str]:
    """`caller_module` calls `run_training`. The method's module is imported by name."""
    return [caller_module, "amean.runs.training", f"amean.methods.{method}"]


def compute_run_key(config: RunConfig, data_fingerprint: str, caller_module: str) -> str:
    """The key excludes the hardware; a run directory's name combines the two."""
    return compute_digest(
        config.describe(),
        data_fingerprint,
        compute_weights_fingerprint(config.backbone),
        compute_code_fingerprint(*list_entry_modules(config.method, caller_module)),
    )
