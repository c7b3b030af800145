import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image

from amean.config.settings import Backbone
from amean.data.store import PreparedDataset
from amean.data.task import Task
from amean.hardware import Hardware
from amean.pipeline.grid import list_runs
from amean.pipeline.jobs import build_jobs
from amean.pipeline.preparation import prepare_dataset
from amean.pipeline.runner import run_job
from amean.training.run_config import build_run_config
from amean.training.trainer import Trainer

REPOSITORY = Path(__file__).parents[1]
FIXTURES = REPOSITORY / "tests/fixtures"
CPU = Hardware(torch.device("cpu"), bf16=False)
LENET = Backbone("lenet", "scratch")
FROZEN = Backbone("resnet50", "frozen")
TINY = "test_resnet"
CLASSES = ("across", "both", "down")
BACKGROUNDS = {"black": (0, 0, 0), "red": (220, 10, 10), "blue": (10, 10, 220)}


def draw_bars(label, background, rng, image_size=32):
    image = np.clip(rng.normal(background, 6, (image_size, image_size, 3)), 0, 255).astype(np.uint8)
    y, x = rng.integers(image_size // 3, 2 * image_size // 3, 2)
    if label != 2:
        image[y - 2 : y + 2, 3:-3] = 255
    if label != 0:
        image[3:-3, x - 2 : x + 2] = 255
    return image


def save_image(pixels, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file)
    return file


def write_domains(root, count=8):
    rng = np.random.default_rng(0)
    for domain, background in BACKGROUNDS.items():
        for label, name in enumerate(CLASSES):
            for i in range(count):
                save_image(
                    draw_bars(label, background, rng),
                    root / domain / name / f"{domain}_{name}_{i}.png",
                )


def make_bars_task(frozen=False, seed=0, image_size=32, device=CPU.device, target_size=48):
    """Black-backed source, red- and blue-backed target. Returns the task and the target's truth."""
    labels = np.arange(48 + target_size) % 3
    tags = np.r_[np.zeros(48, int), 1 + np.arange(target_size) % 2]
    rngs = [np.random.default_rng(0), np.random.default_rng(seed + 1)]
    colours = list(BACKGROUNDS.values())
    pairs = zip(labels, tags, strict=True)
    images = np.stack([draw_bars(y, colours[t], rngs[min(t, 1)], image_size) for y, t in pairs])
    inputs = None
    if frozen:
        ink = images[..., 1]  # the backgrounds have almost no green, so the shift is small
        profiles = np.sort(ink.mean(1)), np.sort(ink.mean(2))
        inputs = np.concatenate(profiles, axis=1).astype(np.float32)
    source, target = np.arange(48), np.arange(48, len(labels))
    task = Task.from_arrays(images, inputs, source, labels[source], target, device)
    return task, labels[target], tags[target]


def make_short_config(method, backbone=LENET, steps=4, seed=0, **settings):
    overrides = {"train.steps": steps, "train.batch_size": 6}
    overrides |= {f"{method}.{key}": value for key, value in settings.items()}
    return build_run_config(method, backbone, seed=seed, overrides=overrides)


def make_trainer(method, backbone=LENET, steps=4, **settings):
    task, _, _ = make_bars_task(frozen=backbone.mode == "frozen")
    return Trainer(task, make_short_config(method, backbone, steps, **settings), CPU)


def run_step(trainer):
    if trainer.method.refreshes_at(trainer.step):
        trainer.refresh()
    trainer.train_step()


def copy_state(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def are_states_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def read_csv(file):
    with open(file, encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def write_params(directory, data_dir, **overrides):
    """The repository's params, cut down to seconds on the `folders` preset."""
    from amean.config.loading import load_params  # GPU nodes lack its YAML library

    params = yaml.safe_load((REPOSITORY / "params.yaml").read_bytes())
    params |= {"preset": "folders", "data_dir": str(data_dir), "device": "cpu", "workers": 1}
    params["train"] |= {"steps": 12, "batch_size": 6, "evaluations": 2}
    params["baselines"] = {"revgrad": params["baselines"]["revgrad"]}
    block = {"backbone": "lenet", "sources": ["black"], "seeds": [0]}
    data = {"benchmark": "folders", "image_size": 32}
    params["presets"] = {"folders": {"data": data, "grid": [block]}}
    for dotted, value in overrides.items():
        *path, key = dotted.split("__")
        section = params
        for name in path:
            section = section[name]
        section[key] = value
    (directory / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))
    return load_params(directory / "params.yaml")


def run_command(*command, cwd=None, check=True, **variables):
    """Run a program of this environment, and return its output and its errors together."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    program = shutil.which(command[0], path=path)
    done = subprocess.run(
        [program, *map(str, command[1:])],
        cwd=cwd,
        env=os.environ | {"PATH": path} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode == 0) == check, done.stdout
    return done.stdout


def record_losses(method, backbone_label, settings):
    """Train with `settings` as overrides, and return the loss terms of each step."""
    backbone = Backbone.parse(backbone_label)
    task, _, _ = make_bars_task(frozen=backbone.mode == "frozen")
    trainer = Trainer(task, build_run_config(method, backbone, overrides=settings), CPU)
    losses = []
    for _ in range(settings["train.steps"]):
        run_step(trainer)
        losses.append(trainer.flush_losses())
    return losses


def prepare_project(data_dir, **overrides):
    """Write `params.yaml` in the working directory, and decode its data set."""
    params = write_params(Path(), data_dir, **overrides)
    return params, PreparedDataset(prepare_dataset(params))


def build_job(params, method="amean", setting="btda"):
    dataset = PreparedDataset(Path("data/prepared", params.preset))
    runs = list_runs(params, dataset.domains)
    run = next(run for run in runs if (run.method, run.setting) == (method, setting))
    return build_jobs(params, dataset, [run])[0]


def run_and_read_weights(job):
    run_job(job, "cpu", lambda step_count: None)
    return (job.directory / "network.safetensors").read_bytes()
