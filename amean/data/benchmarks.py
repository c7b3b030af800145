"""The data sets that a preset can name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from amean.config.params import Data
from amean.config.schema import require_known
from amean.data import digit_five, digits_mini
from amean.data.directories import list_subdirectories
from amean.data.domain import Domain, Split
from amean.data.listing import list_images
from amean.errors import DataError
from amean.progress import console


@dataclass(frozen=True)
class Benchmark:
    """Each function takes `data_dir` and, except for `domains`, a domain's name."""

    domains: Callable[[Path], list[str]]
    read: Callable[[Path, str], Domain]
    list_missing: Callable[[Path, str], list[str]] = lambda data_dir, name: []
    download: Callable[[Path, str], None] = lambda data_dir, name: None


def _read_class_directories(directory: Path, labelled: bool = True) -> Domain:
    listing = list_images(directory, labelled=labelled)
    for note in listing.notes:
        console.print(note)
    return Domain(Split(listing.image_sources, listing.labels))


def _build_directory_benchmark(directories: dict[str, str], origin: str) -> Benchmark:
    def list_missing(data_dir: Path, name: str) -> list[str]:
        directory = data_dir / directories[name]
        return [] if directory.is_dir() else [f"{directory}/<class>/*.jpg (get it from {origin})"]

    return Benchmark(
        lambda data_dir: list(directories),
        lambda data_dir, name: _read_class_directories(data_dir / directories[name]),
        list_missing,
    )


def _list_domain_directories(data_dir: Path) -> list[str]:
    names = (
        [directory.name for directory in list_subdirectories(data_dir)] if data_dir.is_dir() else []
    )
    if len(names) < 2:
        raise DataError(f"{data_dir} needs two or more domains, laid out as <domain>/<class>/*")
    return names


BENCHMARKS = {
    "digits_mini": Benchmark(
        lambda data_dir: list(digits_mini.DOMAIN_BUILDERS),
        lambda data_dir, name: digits_mini.read_digits_mini(name),
    ),
    "digit_five": Benchmark(
        lambda data_dir: list(digit_five.DIGIT_SETS),
        digit_five.read_digits,
        digit_five.list_missing_digit_files,
        digit_five.download_digits,
    ),
    "office31": _build_directory_benchmark(
        {name: f"office31/{name}/images" for name in ("amazon", "dslr", "webcam")},
        "https://faculty.cc.gatech.edu/~judy/domainadapt/",
    ),
    "office_home": _build_directory_benchmark(
        {
            name.lower().replace(" ", "_"): f"OfficeHomeDataset_10072016/{name}"
            for name in ("Art", "Clipart", "Product", "Real World")
        },
        "https://www.hemanthdv.org/officeHomeDataset.html",
    ),
    "folders": Benchmark(
        _list_domain_directories, lambda data_dir, name: _read_class_directories(data_dir / name)
    ),
}


def read_benchmark(data: Data, data_dir: Path, download: bool = False) -> dict[str, Domain]:
    """Read the listed domains, or all of them. Every missing file is named before any is read."""
    name = data.benchmark
    require_known(name, BENCHMARKS, "data.benchmark", "benchmark")
    benchmark = BENCHMARKS[name]
    available = benchmark.domains(data_dir)
    requested = data.domains or available
    for domain in data.unlabelled:
        require_known(domain, requested, "data.unlabelled", "domain")
    for domain in requested:
        require_known(domain, available, "data.domains", "domain")
        if download:
            benchmark.download(data_dir, domain)
    missing = [
        f"\n  {d}: {file}" for d in requested for file in benchmark.list_missing(data_dir, d)
    ]
    if missing:
        raise DataError(
            f"{name} needs these files:{''.join(missing)}\n"
            "Point data_dir at them, or list the domains to use in the preset's data.domains."
        )
    return {
        domain: _read_class_directories(data_dir / domain, labelled=False)
        if domain in data.unlabelled
        else benchmark.read(data_dir, domain)
        for domain in requested
    }
