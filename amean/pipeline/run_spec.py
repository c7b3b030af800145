"""One cell of the experiment grid."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class RunSpec:
    stage: str
    backbone: str
    source: str
    targets: tuple[str, ...]
    method: str
    setting: str
    """source_only, mtda or btda."""
    seed: int
    variant: str = ""
    overrides: dict[str, Any] = field(default_factory=dict, compare=False)
    """Those of an ablation or a trial, under dotted keys such as `amean.k` and `train.lr`."""

    @property
    def name(self) -> str:
        target = f" to {self.targets[0]}" if self.setting == "mtda" else ""
        kind = self.variant or self.setting.removeprefix("source_only")
        parts = (self.method, kind, self.backbone, f"from {self.source}{target}", f"#{self.seed}")
        return " ".join(filter(None, parts))
