"""Write a study's result into `params.yaml`, keeping its comments and layout."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from amean.config.params import Params
from amean.files import write_atomically


def apply_settings(path: Path, params: Params, record: dict[str, Any]) -> list[str]:
    """Store the best trial's settings in the preset's `tuned` list, under the study's scope.

    An oracle study also sets `oracle_settings`, which marks every report.

    Returns:
        The key paths that were reset to null, because they would override the tuned values.
    """
    yaml = YAML(pure=True)
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document = yaml.load(path)
    scope, settings = record["scope"], record["best"]["settings"]
    presets = document["presets"]
    preset = next(value for name, value in presets.items() if str(name) == params.preset)
    entries = list(preset.get("tuned") or [])
    entry = next((e for e in entries if all(str(e.get(k)) == v for k, v in scope.items())), None)
    if entry is None:
        entries.append(entry := {"study": None, **scope, "settings": {}})
    entry["study"] = record["study"]
    entry["settings"].update(settings)
    preset.insert(1, "tuned", entries)

    reset_paths = []
    for dotted_key in settings:
        section, _, key = dotted_key.partition(".")
        values = (document["baselines"] if section in params.baselines else document).get(section)
        if values and values.get(key) is not None:
            values[key] = None
            reset_paths.append(f"{params.get_key_path(section)}.{key}")
    if record["objective"] == "oracle":
        document["oracle_settings"] = True
    with write_atomically(path) as temporary_path:
        yaml.dump(document, temporary_path)
    return reset_paths
