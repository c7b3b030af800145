"""Short runs in which every schedule, phase and refresh of a method occurs."""

from amean.config.settings import Backbone
from amean.methods import get_method_class, list_method_names
from amean.training.run_config import build_run_config
from tests.helpers import LENET

QUICKNET = Backbone("quicknet", "scratch")
TRAINED_METHODS = [n for n in list_method_names() if get_method_class(n).supports_backbone(LENET)]
_METHOD_OVERRIDES = {
    "amean": {"k": 2, "refresh_every": 5, "balance_sub_targets": True, "vat_source_weight": 1.0},
    "amean_plus": {"rounds": 3},
    "dirt_t": {"refine_part": 0.4, "teacher_every": 4},
    "fixmatch": {"threshold": 0.0, "warmup": 1.0},
}


def make_phased_config(method, backbone=QUICKNET, **train_overrides):
    """SGD, unlike Adam, does not amplify the rounding error of a gradient near zero."""
    train = {"steps": 20, "batch_size": 6, "optimizer": "sgd", "lr": 0.002, "source_part": 0.2}
    train["compile"] = "auto"
    sections = {"train": train | train_overrides, method: _METHOD_OVERRIDES.get(method, {})}
    overrides = {f"{s}.{key}": v for s, values in sections.items() for key, v in values.items()}
    return build_run_config(method, backbone, overrides=overrides)
