"""The result tables under the `quick` schedule, from packed benchmarks.

    python -m benchmarks.accuracy SUITE [SUITE ...] [--methods ...] [--sources ...] [--seeds ...]

It writes `reports/accuracy/SUITE.csv`, with a row per run and sub-target.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from amean.config.settings import Backbone
from amean.exits import report_errors
from amean.methods import get_method_class, list_method_names
from benchmarks.experiments import Run, build_parser, run_experiments

DOMAINS = {
    "digits": ("mnist", "mnist_m", "svhn", "usps"),
    "office31": ("amazon", "dslr", "webcam"),
    "aerial": ("aid", "nwpu", "rsscn7", "ucmerced"),
    "plants": ("plantvillage", "plantdoc"),
}
_FROZEN_BACKBONES = {
    "office31": "resnet50-frozen",
    "aerial": "siglip2_base-frozen",
    "plants": "siglip2_base-frozen",
}
_SEARCHED_METHODS = ("source_only", "revgrad", "rtn", "vada", "dirt_t", "amean")
_UNAUGMENTED = {"train.distortion": "none"}
_PARTITION_VARIANTS: dict[str, Mapping[str, object]] = {
    "none": {"amean.partition": "none"},
    "explicit": {"amean.partition": "explicit"},
    "static": {"amean.partition": "static", "amean.remove_class_means": True},
    "dynamic": {"amean.remove_class_means": True},
    "dynamic with class means": {"amean.remove_class_means": False},
}


def _list_runs(
    dataset: str,
    backbone: str,
    methods: Sequence[str] = (),
    sources: Sequence[str] = (),
    seed_count: int = 3,
) -> list[Run]:
    """List BTDA runs. `methods` defaults to all that train, and `sources` to all domains."""
    lenet = Backbone.parse("lenet")
    methods = methods or [
        n for n in list_method_names() if get_method_class(n).supports_backbone(lenet)
    ]
    return [
        Run(experiment="", dataset=dataset, backbone=backbone, source=s, method=m, seed=i)
        for i, m, s in product(range(seed_count), methods, sources or DOMAINS[dataset])
    ]


def _iterate_mtda_runs(runs: Sequence[Run]) -> Iterator[Run]:
    for run in runs:
        if run.method != "source_only":
            yield from (replace(run, target=t) for t in DOMAINS[run.dataset] if t != run.source)


def _iterate_ablation_runs(runs: Sequence[Run], overrides: Mapping[str, object]) -> Iterator[Run]:
    """Yield Source-only, AMEAN's partition variants and its MTDA runs, for each of `runs`."""
    for run in (replace(run, overrides=overrides) for run in runs):
        yield replace(run, method="source_only")
        yield from _iterate_mtda_runs([run])
        for variant, values in _PARTITION_VARIANTS.items():
            yield replace(run, variant=variant, overrides={**overrides, **values})


def list_suites() -> dict[str, list[Run]]:
    frozen = {name: _list_runs(name, backbone) for name, backbone in _FROZEN_BACKBONES.items()}
    mtda_runs = [
        *_list_runs("digits", "lenet", _SEARCHED_METHODS, ["mnist"]),
        *_list_runs("office31", _FROZEN_BACKBONES["office31"], _SEARCHED_METHODS),
    ]
    digit_ablation = _list_runs("digits", "lenet", ["amean"], ["mnist"], seed_count=5)
    aerial_ablation = _list_runs("aerial", _FROZEN_BACKBONES["aerial"], ["amean"], seed_count=5)
    searched = _list_runs("digits", "lenet", _SEARCHED_METHODS)
    return {
        "lenet": _list_runs("digits", "lenet"),
        "convnet": _list_runs("digits", "convnet", _SEARCHED_METHODS, ["mnist", "svhn"]),
        "unaugmented": [replace(run, overrides=_UNAUGMENTED) for run in searched],
        "fp32": [replace(run, precision="fp32") for run in searched if run.method == "amean"],
        **frozen,
        "mtda": list(_iterate_mtda_runs(mtda_runs)),
        "ablation_digits": list(_iterate_ablation_runs(digit_ablation, _UNAUGMENTED)),
        "ablation_aerial": list(_iterate_ablation_runs(aerial_ablation, {})),
    }


def main() -> None:
    parser, suites = build_parser(__doc__, "reports/accuracy"), list_suites()
    parser.add_argument("suites", nargs="+", choices=suites)
    filters = {"method": str, "source": str, "seed": int, "variant": str}
    for name, value_type in filters.items():
        parser.add_argument(
            f"--{name}s", dest=name, nargs="+", type=value_type, help="run only these"
        )
    options = parser.parse_args()
    selections = {name: values for name in filters if (values := getattr(options, name))}
    runs = [
        replace(run, experiment=suite)
        for suite in options.suites
        for run in suites[suite]
        if all(getattr(run, name) in values for name, values in selections.items())
    ]
    run_experiments(runs, options)


if __name__ == "__main__":
    with report_errors():
        main()
