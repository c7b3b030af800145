"""A model stores the scale of its 16-bit inputs, and every predictor applies it."""

from pathlib import Path

import mlflow.pyfunc
import numpy as np

import amean
from amean.data.domain import Domain, Split
from amean.data.store import PreparedDataset, write_prepared_dataset
from amean.files import read_json


def build_images(level, count=8):
    noise = np.random.default_rng(level).integers(50, size=(count, 28, 28))
    return list((level + noise).astype(np.uint16))


def test_predict_and_the_mlflow_model_apply_the_stored_scale():
    # Scaled one by one, both classes would be nearly white.
    images, labels = build_images(950) + build_images(3950), ["dim"] * 8 + ["bright"] * 8
    options = {"method": "source_only", "backbone": "lenet", "steps": 40, "track": False}
    sample = build_images(60_000, 1) + images[:1], ["bright", "dim"]
    amean.adapt((images, labels), images, "model", labels=sample, skip_unreadable=True, **options)
    preprocessing = read_json(Path("model/model.json"))["preprocessing"]
    assert preprocessing["value_ranges"] == {"integer": [0, 4095]}
    expected = next(iter(amean.predict("model", images)))
    (alone,) = amean.predict("model", images[:1])
    assert (alone.label, round(alone.confidence, 3)) == (
        expected.label,
        round(expected.confidence, 3),
    )

    model = mlflow.pyfunc.load_model(amean.export("model", "exported", mlflow=True))
    pixels = amean.read_image(images[0], value_ranges=preprocessing["value_ranges"])
    for one_image in (images[0], images[:1], pixels, pixels.tolist(), pixels[None]):
        table = model.predict(one_image)
        np.testing.assert_allclose(table["confidence"], [alone.confidence], atol=1e-3, strict=True)
    assert len(model.predict(np.stack(images))) == len(images)
    assert list(table) == model.metadata.get_output_schema().input_names()
    assert "heif" not in Path("exported/requirements.txt").read_text()


def test_a_prepared_dataset_has_one_scale_for_all_domains():
    domains = {
        name: Domain(Split([np.full((4, 4), level, np.uint16)], [name]))
        for name, level in (("dim", 1000), ("bright", 4000))
    }
    write_prepared_dataset(Path("prepared"), domains, 4)
    images = PreparedDataset(Path("prepared")).images
    assert images.pixels[:, 0, 0, 0].tolist() == [62, 249]
    assert images.value_ranges == {"integer": [0, 4095]}
