"""AMEAN's joint step, as a plain baseline: DataLoaders, and a forward pass for each loss term."""

from collections.abc import Iterator
from copy import deepcopy
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

from amean.losses.domain import compute_sigmoid_ramp
from amean.methods.amean import Amean
from amean.networks.classifier import Classifier
from amean.networks.discriminator import reverse_gradient


def _iterate_batches(size: int, *columns: Tensor) -> Iterator[list[Tensor]]:
    data = TensorDataset(*columns)
    return iter(DataLoader(data, size, sampler=RandomSampler(data, True, 2**40)))


class ReferenceStep:
    """Starts from a copy of the method's weights."""

    def __init__(self, method: Amean, bf16: bool = False) -> None:
        self.bf16 = bf16
        self.settings, self.steps = method.settings, method.context.train.steps
        modules = deepcopy(torch.nn.ModuleList([method.network, method.discriminator]))
        for parameter in modules.parameters():
            parameter.data = parameter.data.contiguous()
        self.network, self.discriminator = cast(Classifier, modules[0]), modules[1]
        self.optimizer = (
            torch.optim.Adam(modules.parameters(), 1e-3, betas=(0.5, 0.999))
            if method.context.train.optimizer == "adam"
            else torch.optim.SGD(modules.parameters(), 1e-3, momentum=0.9)
        )
        task, size = method.context.task, method.context.train.batch_size
        source, target = (
            torch.cat([*dataset.chunks(4096)]).cpu() for dataset in (task.source, task.target)
        )
        self.device = task.source.device
        self.loaders = [
            _iterate_batches(size, source, task.source_labels),
            _iterate_batches(size, target),
            _iterate_batches(size, target, method.partition),
        ]
        self.step = 0

    def _compute_vat_loss(self, x: Tensor) -> Tensor:
        def normalize(v: Tensor) -> Tensor:
            return F.normalize(v.flatten(1), dim=1, eps=1e-30).view_as(v)

        def compute_divergence(perturbed: Tensor) -> Tensor:
            return F.kl_div(self.network(perturbed).logits.log_softmax(1), p, reduction="batchmean")

        with torch.no_grad():
            p = self.network(x).logits.softmax(1)
        probe = (self.settings.vat_probe * normalize(torch.randn_like(x))).requires_grad_()
        (gradient,) = torch.autograd.grad(compute_divergence(x + probe), probe)
        return compute_divergence(x + self.settings.vat_radius * normalize(gradient))

    def compute_losses(
        self, source: Tensor, labels: Tensor, target: Tensor, clustered: Tensor, cluster_ids: Tensor
    ) -> dict[str, Tensor]:
        s, progress = self.settings, self.step / self.steps
        outputs = [self.network(x) for x in (source, target, clustered)]
        strength = compute_sigmoid_ramp(progress, s.reversal_ramp)
        domain_logits = [
            self.discriminator(reverse_gradient(o.features, strength)) for o in outputs
        ]
        log_p = outputs[1].logits.log_softmax(1)
        domain = (
            -(
                F.logsigmoid(domain_logits[0][:, 0]).mean()
                + F.logsigmoid(-domain_logits[1][:, 0]).mean()
            )
            / 2
        )
        terms = {
            "class": F.cross_entropy(outputs[0].logits, labels),
            "domain": s.domain_weight * domain,
            "sub_target": s.gamma
            * progress
            * F.cross_entropy(domain_logits[2][:, 1:], cluster_ids),
            "entropy": -s.entropy_weight * (log_p.exp() * log_p).sum(1).mean(),
            "vat_source": s.vat_source_weight * self._compute_vat_loss(source),
        }
        if s.vat_target_weight:
            terms["vat_target"] = s.vat_target_weight * self._compute_vat_loss(target)
        return terms

    def train_step(self) -> None:
        batch = [part.to(self.device) for loader in self.loaders for part in next(loader)]
        for index in (0, 2, 3):
            batch[index] = self.network.inputs(batch[index]).contiguous()
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16):
            loss = torch.stack([*self.compute_losses(*batch).values()]).sum()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.step += 1
