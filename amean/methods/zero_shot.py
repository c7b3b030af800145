"""Classify by cosine similarity to the text embeddings of the class names. Nothing is trained."""

from collections.abc import Iterator
from dataclasses import dataclass

from amean.config.settings import Backbone, Recipe
from amean.data.sampling import Batch
from amean.errors import ConfigError
from amean.estimator.text_prior import LOGIT_SCALE
from amean.methods.base import Method, Player, Update
from amean.networks.build import build_linear_classifier
from amean.networks.classifier import Classifier
from amean.networks.siglip import supports_zero_shot


@dataclass(frozen=True)
class Settings:
    pass


class ZeroShot(Method[Settings]):
    @classmethod
    def defaults(cls, recipe: Recipe) -> Settings:
        return Settings()

    @classmethod
    def supports_backbone(cls, backbone: Backbone) -> bool:
        return supports_zero_shot(backbone)

    def build(self) -> None:
        embeddings = self.context.task.class_embeddings
        if embeddings is None:
            raise ConfigError(
                "zero_shot needs a text encoder: use the backbone siglip2_base, frozen"
            )
        self.classifier = build_linear_classifier(*embeddings.shape)
        self.classifier.head.load_state_dict({"weight": LOGIT_SCALE * embeddings})

    def players(self) -> dict[str, Player]:
        return {}

    def updates(self, batch: Batch) -> Iterator[Update]:
        yield from ()

    def uses_target(self, step: int) -> bool:
        return False

    def predictor(self, step: int) -> Classifier:
        return self.classifier


METHOD = ZeroShot
