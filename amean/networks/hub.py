"""Files from the Hugging Face Hub: the cached copy if there is one, else an announced download."""

from pathlib import Path

from amean.errors import DataError
from amean.progress import console

_PROBE_TIMEOUT_SECONDS = 10


def fetch_model_file(repository: str, filename: str) -> Path:
    """Return the local path. Without a network, fail after one request and without retries."""
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(repository, filename), str):
        return Path(cached)
    try:
        url = hub.hf_hub_url(repository, filename)
        size = hub.get_hf_file_metadata(url, timeout=_PROBE_TIMEOUT_SECONDS).size or 0
        console.print(f"Downloading {filename} of {repository}: {size / 1e6:,.0f} MB, once")
        return Path(hub.hf_hub_download(repository, filename))
    except Exception as error:  # transport, hub and offline-mode errors share no base class
        raise DataError(
            f"{filename} of {repository} is not cached, and cannot be downloaded: {error}\n"
            "Pass a local copy with --weights, or use --backbone quicknet"
        ) from error
