"""The state of one training run, and its step."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn

from amean.config.settings import Distortion
from amean.data.augmentation import is_colour_predictive
from amean.data.sampling import Batch, GroupSampler, WeightedSampler
from amean.data.task import Task, copy_to_device
from amean.hardware import Hardware
from amean.methods import get_method_class
from amean.methods.base import Context
from amean.networks.build import build_classifier
from amean.networks.capture import CapturedFunction
from amean.networks.inputs import SmallPixels
from amean.progress import console
from amean.training.divergence import check_divergence
from amean.training.loss_accumulator import LossAccumulator
from amean.training.optimizers import PlayerOptimizer, compute_lr_factor
from amean.training.run_config import RunConfig

_HOST = torch.device("cpu")


def _resolve_distortion(task: Task, config: RunConfig) -> Distortion:
    if not config.recipe.small:
        return "none"
    if config.train.distortion != "auto":
        return config.train.distortion
    return "shape" if is_colour_predictive(task.source, task.source_labels) else "shape_and_colour"


def _list_addresses(module: nn.Module) -> list[int]:
    """Return the addresses of the module's buffers, parameters and other device tensors."""
    attributes = (value for child in module.modules() for value in vars(child).values())
    others = (value for value in attributes if isinstance(value, Tensor) and value.is_cuda)
    return [tensor.data_ptr() for tensor in (*module.parameters(), *module.buffers(), *others)]


class Trainer:
    """Seeds torch's generators: a seed gives every method the same weights and source batches."""

    def __init__(self, task: Task, config: RunConfig, hardware: Hardware) -> None:
        self.task, self.config, self.hardware = task, config, hardware
        self.step = 0
        # Independent of where the data is stored, which depends on free memory: the generators of
        # the host and of CUDA have different sequences and states.
        self._sampling_device = hardware.device if hardware.device.type == "cuda" else _HOST
        self._step_counter = torch.zeros((), dtype=torch.long, device=self._sampling_device)

        torch.manual_seed(config.seed)
        self._source_generator, self._target_generator = (
            torch.Generator(self._sampling_device).manual_seed(seed)
            for seed in torch.randint(2**62, (2,)).tolist()
        )
        network = build_classifier(config.backbone, task.class_count, task.source.sample_shape[-1])
        network.is_compiled = config.train.compile == "kernels"
        distortion = _resolve_distortion(task, config)
        if isinstance(network.inputs, SmallPixels):
            network.inputs.colour_blind.fill_(distortion == "shape_and_colour")
        context = Context(task, config.recipe, config.train, distortion)
        self.method = hardware.move_module(
            get_method_class(config.method)(network, config.settings, context)
        )
        self.optimizers = {
            name: PlayerOptimizer(player, config.train, self._sampling_device)
            for name, player in self.method.players().items()
        }
        self._loss_accumulator = LossAccumulator()

        self._source_labels = task.source_labels.to(self._sampling_device)
        self._class_sampler = GroupSampler(task.source_labels, self._sampling_device)
        self._single_group = torch.zeros(len(task.target), dtype=torch.long)
        self._group_sampler = GroupSampler(self._single_group, self._sampling_device)
        self._weighted_sampler = WeightedSampler(self._single_group, self._sampling_device)
        self._update_samplers()

        self.uses_graphs = self._should_capture()
        self.graph: CapturedFunction | None = None
        self._phase_key: Hashable = None

    def _should_capture(self) -> bool:
        mode = self.config.train.compile
        requested = mode == "graphs" or (mode != "none" and self.method.is_capturable())
        if not requested or self.hardware.device.type != "cuda":
            return False
        is_resident = self.task.source.is_resident and self.task.target.is_resident
        if not is_resident:
            console.print("The data exceeds a quarter of free GPU memory: training runs eagerly.")
        return is_resident

    def refresh(self) -> None:
        addresses = _list_addresses(self.method)
        with self.hardware.autocast():
            self.method.refresh(self.step)
        self._update_samplers()
        if addresses != _list_addresses(self.method):  # a graph would read the replaced tensor
            self._phase_key = None

    def _update_samplers(self) -> None:
        groups, weights = self.method.target_groups(), self.method.target_weights()
        self._group_sampler.update(self._single_group if groups is None else groups)
        self._is_weighted = weights is not None
        if weights is not None:
            self._weighted_sampler.update(weights)

    def _sample_source_indices(self, count: int) -> Tensor:
        generator, device = self._source_generator, self._sampling_device
        if self.config.train.balance_classes:
            return self._class_sampler.sample_batch(count, generator)
        return torch.randint(len(self.task.source), (count,), generator=generator, device=device)

    def sample_batch(self) -> Batch:
        task, method, batch_size = self.task, self.method, self.config.train.batch_size
        source_indices = self._sample_source_indices(batch_size)
        target_indices = source_indices[:0]
        samples = method.context.apply_weak_augmentation(task.source.gather_samples(source_indices))
        if method.uses_target(self.step):
            sampler = self._weighted_sampler if self._is_weighted else self._group_sampler
            target_indices = sampler.sample_batch(batch_size, self._target_generator)
            target_samples = method.target_view(task.target.gather_samples(target_indices))
            samples = torch.cat([samples, target_samples])
        return Batch(
            inputs=method.network.inputs(samples),
            labels=copy_to_device(self._source_labels[source_indices], self.hardware.device),
            target_index=copy_to_device(target_indices, self.hardware.device),
            step=self._step_counter.clone(),
            progress=self._step_counter / self.config.train.steps,
            phase=method.get_phase(self.step),
        )

    def train_step(self) -> None:
        """Take one step without a host read. With graphs, each phase is captured once."""
        if self.uses_graphs:
            method, step = self.method, self.step
            phase_key = method.get_phase(step), method.uses_target(step), self._is_weighted
            if self.graph is None or phase_key != self._phase_key:
                generators = self._source_generator, self._target_generator
                self.graph = CapturedFunction(self.hardware.device, generators)
                self._phase_key = phase_key
            self.graph.run(self._compute_step)
        else:
            self._compute_step()
        self.step += 1

    def _compute_step(self) -> None:
        lr_factor = compute_lr_factor(self.config.train, self._step_counter)
        updates = self.method.updates(self.sample_batch())
        while True:
            # Leaving autocast clears its cache of cast weights, which the update invalidates.
            with self.hardware.autocast():
                update = next(updates, None)
            if update is None:
                break
            values = torch.stack(list(update.terms.values()))
            self._loss_accumulator.add(self._step_counter, list(update.terms), values)
            self.optimizers[update.player].minimize_loss(values.sum(), lr_factor)
        self._step_counter += 1

    def flush_losses(self) -> dict[str, float]:
        """Return the mean losses since the last call, or raise `DivergedError`."""
        losses = self._loss_accumulator.flush_losses()
        check_divergence(self.method, losses, self.step)
        return losses

    def state_dict(self) -> dict[str, Any]:
        device = self.hardware.device
        on_gpu = device.type != "cpu"
        return {
            "step": self.step,
            "method": self.method.state_dict(),
            "partition": self.method.partition,
            "optimizers": {n: o.optimizer.state_dict() for n, o in self.optimizers.items()},
            "generators": [generator.get_state() for generator in self._list_generators()],
            "device": torch.get_device_module(device).get_rng_state(device) if on_gpu else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self._phase_key = state["step"], None
        self._step_counter.fill_(self.step)
        self.method.load_state_dict(state["method"])
        self.method.partition = state["partition"]
        for name, player in self.optimizers.items():
            player.optimizer.load_state_dict(state["optimizers"][name])
        for generator, saved in zip(self._list_generators(), state["generators"], strict=True):
            generator.set_state(saved)
        if state["device"] is not None:
            device = self.hardware.device
            torch.get_device_module(device).set_rng_state(state["device"], device)
        self._update_samplers()

    def _list_generators(self) -> list[torch.Generator]:
        return [torch.default_generator, self._source_generator, self._target_generator]
