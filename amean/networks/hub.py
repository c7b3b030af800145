"""Files from the Hugging Face Hub: the cached copy if there is one, else an announced download."""

from pathlib import Path
from typing import NamedTuple

from amean.errors import DataError
from amean.progress import console

_PROBE_TIMEOUT_SECONDS = 10
_TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)


class HubFile(NamedTuple):
    path: Path
    revision: str
    """The commit hash of the repository."""


def fetch_model_file(repository: str, *filenames: str, revision: str | None) -> HubFile:
    """Fetch the first of `filenames` that exists. `revision` None accepts any cached `main`."""
    import huggingface_hub as hub

    cached = (hub.try_to_load_from_cache(repository, f, revision=revision) for f in filenames)
    try:
        path = next((p for p in cached if isinstance(p, str)), None) or _download_file(
            repository, filenames, revision
        )
    except Exception as error:  # transport, hub and offline-mode errors share no base class
        raise DataError(
            f"{filenames[0]} of {repository} is not cached, and cannot be downloaded: {error}\n"
            "Pass a local copy with --weights, or use --backbone quicknet"
        ) from error
    snapshot = next(parent for parent in Path(path).parents if parent.parent.name == "snapshots")
    return HubFile(Path(path), snapshot.name)


def _download_file(repository: str, filenames: tuple[str, ...], revision: str | None) -> str:
    """One probe comes first, since the library would also retry when there is no network."""
    import huggingface_hub as hub
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    filename, *alternatives = filenames
    try:
        try:
            url = hub.hf_hub_url(repository, filename, revision=revision)
            size = hub.get_hf_file_metadata(url, timeout=_PROBE_TIMEOUT_SECONDS).size or 0
            console.print(f"Downloading {filename} of {repository}: {size / 1e6:,.0f} MB, once")
        except HfHubHTTPError as error:
            if error.response.status_code not in _TRANSIENT_STATUS_CODES:
                raise
            console.print(f"HTTP {error.response.status_code} for {url}: retrying")
        return hub.hf_hub_download(repository, filename, revision=revision)
    except EntryNotFoundError as error:
        if not alternatives or not isinstance(error, HfHubHTTPError):
            raise
        return _download_file(repository, tuple(alternatives), revision)
