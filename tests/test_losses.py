import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from torch import nn, tensor

from amean.losses import scores
from amean.losses.domain import (
    binary_loss,
    compute_linear_warmup,
    compute_sigmoid_ramp,
    domain_loss,
)
from amean.losses.mmd import compute_gram_matrix, joint_mmd, mmd, multi_kernel, tensor_mmd
from amean.losses.prediction import (
    certainty_weights,
    class_confusion,
    compute_kl_divergence,
    compute_marginal_divergence,
    confusion,
    entropy,
)
from amean.losses.vat import compute_adversarial_direction, compute_vat_losses
from amean.networks.classifier import Classifier
from amean.networks.discriminator import reverse_gradient
from amean.networks.small import convnet, lenet
from tests.helpers import are_states_equal, copy_state

seeds = st.integers(0, 10_000)


def sample_normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def make_column(*values):
    return tensor(values, dtype=torch.float64)[:, None]


def test_entropy_and_confusion():
    logits = tensor([[0.25, 0.75]]).log()
    assert entropy(logits) == approx(-0.25 * math.log(0.25) - 0.75 * math.log(0.75))
    assert confusion(logits) == approx(-(math.log(0.25) + math.log(0.75)) / 2)
    assert entropy(tensor([[1000.0, -1000.0]])) == 0


def test_entropy_has_its_true_gradient():
    assert torch.autograd.gradcheck(entropy, sample_normal(0, 3, 4).requires_grad_())


@given(seeds, st.integers(2, 12))
def test_entropy_and_confusion_lie_either_side_of_log_c(seed, classes):
    logits = 5 * sample_normal(seed, 6, classes)
    assert 0 <= entropy(logits) <= math.log(classes) <= confusion(logits)


def test_marginal_divergence_is_zero_if_balanced_and_log_c_if_collapsed():
    assert compute_marginal_divergence(100 * torch.eye(4)) == approx(0, abs=1e-6)
    assert compute_marginal_divergence(100 * torch.eye(4)[[0, 0]]) == approx(math.log(4))
    assert compute_marginal_divergence(100 * torch.eye(4)[:2]) == approx(math.log(2))


def test_divergence_runs_from_the_fixed_reference():
    teacher, student = tensor([[0.5, 0.5]]).log().requires_grad_(), tensor([[0.9, 0.1]]).log()
    assert compute_kl_divergence(teacher, student) == approx(0.5108, abs=1e-4)
    assert compute_kl_divergence(student, teacher).item() == approx(0.3681, abs=1e-4)
    assert not compute_kl_divergence(teacher, student).requires_grad


def test_reversal_negates_the_features_gradient_and_not_the_discriminators():
    features = torch.zeros(2, 1, requires_grad=True)
    loss = domain_loss(reverse_gradient(features, 0.5))
    loss.backward()
    assert loss.item() == approx(math.log(2))
    assert features.grad.flatten().tolist() == approx([0.125, -0.125])

    weight, values = tensor(0.7, requires_grad=True), tensor([1.0, 2.0], requires_grad=True)
    losses = [domain_loss(weight * reverse_gradient(values, strength)) for strength in (0.0, 1.0)]
    assert torch.autograd.grad(losses[0], weight) == torch.autograd.grad(losses[1], weight)


def test_domain_loss_with_weights_and_swapped_labels():
    logits = tensor([0.8, 0.6, 0.3, 0.1]).logit()
    assert domain_loss(logits) == approx(-math.log(0.8 * 0.6 * 0.7 * 0.9) / 4)
    assert domain_loss(-logits) == approx(-math.log(0.2 * 0.4 * 0.3 * 0.1) / 4)
    assert domain_loss(logits, tensor([1.0, 0, 0, 1])) == approx(-math.log(0.8 * 0.9) / 2)


def test_flipped_label_does_not_saturate():
    logit = tensor([-10.0], requires_grad=True)
    binary_loss(logit, 1).backward()
    assert logit.grad.item() == approx(-1, abs=1e-3)


def test_schedules():
    assert compute_sigmoid_ramp(0.1) == approx(0.4621, abs=1e-4)
    assert compute_sigmoid_ramp(0.05, 0.5) == approx(2 / (1 + math.exp(-1)) - 1)
    assert (
        compute_linear_warmup(0.2, 0.8),
        compute_linear_warmup(0.9, 0.8),
        compute_linear_warmup(0, 0),
        compute_sigmoid_ramp(0, 0),
    ) == (0.25, 1, 1, 1)


@pytest.mark.parametrize("scale", [1, 10])
@pytest.mark.parametrize(
    ("estimator", "of_equal_sets"), [("biased", 0), ("linear", 0), ("unbiased", -3.5649)]
)
def test_mmd_estimators(estimator, of_equal_sets, scale):
    separated, equal = (
        multi_kernel(compute_gram_matrix(scale * make_column(*v)))
        for v in ((0, 0, 1, 1), (0, 1, 0, 1))
    )
    assert mmd(separated, estimator) == approx(7.1299, abs=1e-3)
    assert mmd(equal, estimator) == approx(of_equal_sets, abs=1e-3)


def test_mmd_of_identical_points_is_zero():
    assert mmd(multi_kernel(compute_gram_matrix(torch.ones(4, 3)))) == 0


def test_joint_mmd():
    features, separated = make_column(0, 0, 1, 1), torch.eye(2).double().repeat_interleave(2, 0)
    assert joint_mmd(features, separated) == approx(9.1273, abs=1e-3)
    assert joint_mmd(features, torch.full_like(separated, 0.5)) == approx(7.1299, abs=1e-3)


@given(seeds)
def test_tensor_mmd_is_the_mmd_of_outer_products(seed):
    f, g = sample_normal(seed, 8, 5), sample_normal(seed + 1, 8, 3)
    products = (f[:, :, None] * g[:, None, :]).flatten(1)
    assert tensor_mmd(f, g) == approx(mmd(multi_kernel(compute_gram_matrix(products))))
    assert tensor_mmd(torch.cat([f, -f]), torch.cat([g, -g]), "biased") == approx(0, abs=1e-9)


def test_certainty_weights():
    logits = torch.zeros(2, 10)
    logits[0, 0] = 100
    assert certainty_weights(logits).tolist() == approx([0.6452, 0.3548], abs=1e-4)


def test_class_confusion():
    assert class_confusion(torch.zeros(4, 10), 2.5) == approx(0.9)
    assert class_confusion(tensor([[5.0, 0], [0, 0]]), 2.5) == approx(0.4137, abs=1e-4)
    assert class_confusion(tensor([[1e4, 0, 0], [0, 1e4, 0]]), 2.5) == approx(1 / 3)


def test_vat_of_a_linear_classifier():
    head = nn.Linear(4, 2, bias=False)
    head.weight.data = tensor([[0.5, -0.5, 0.5, 0.5], [0, 0, 0, 0]])
    network, x = Classifier(nn.Identity(), nn.Identity(), head, 4, 2), torch.zeros(6, 4)
    direction = compute_adversarial_direction(head, x, head(x), 0.01)
    assert (direction @ head.weight[0]).abs().tolist() == approx([1] * 6, abs=1e-4)
    terms = compute_vat_losses(
        network, x, head(x), source_weight=1, target_weight=2, radius=3.5, probe=0.01
    )
    assert terms["vat_source"].item() == approx(1.0866, abs=1e-3)
    assert terms["vat_target"].item() == approx(2 * 1.0866, abs=1e-3)


def test_direction_has_length_one_however_small_the_gradient():
    weight, x = 1e-2 * torch.randn(5, 3), torch.randn(4, 5)
    direction = compute_adversarial_direction(lambda v: v @ weight, x, x @ weight, 0.1)
    assert direction.norm(dim=1).tolist() == approx([1] * 4, abs=1e-5)


def test_vat_leaves_statistics_and_gradients_alone():
    network, x = convnet(3), torch.randn(4, 3, 32, 32)
    logits = network(x).logits
    before = copy_state(network)
    compute_vat_losses(network, x, logits, source_weight=1, target_weight=1, radius=1, probe=1)
    assert are_states_equal(before, copy_state(network))
    assert all(parameter.grad is None for parameter in network.parameters())


def test_probe_survives_bf16():
    """The direction found in bf16 must raise the fp32 KL nearly as much."""
    network, x = lenet(10), torch.randn(32, 3, 32, 32) / 2

    def predict(inputs):
        return 50 * network(inputs).logits

    def compute_divergence(direction):
        return compute_kl_divergence(predict(x), predict(x + direction)).item()

    exact = compute_divergence(compute_adversarial_direction(predict, x, predict(x), 1.0))
    with torch.autocast("cpu", dtype=torch.bfloat16):
        rounded = compute_adversarial_direction(predict, x, predict(x), 1.0)
    assert (
        compute_divergence(rounded)
        > 0.6 * exact
        > 10 * compute_divergence(torch.randn_like(x) / 3072**0.5)
    )


def test_label_free_scores_reward_balance_and_not_collapse():
    confident = 100 * torch.eye(4).repeat(5, 1)
    collapsed = confident[:1].repeat(20, 1)
    features = confident + torch.randn(20, 4)
    assert (scores.information(confident), scores.nuclear_norm(confident)) == approx((1, 1))
    assert (scores.information(collapsed), scores.nuclear_norm(collapsed)) == approx(
        (0, 0.5), abs=1e-6
    )
    assert scores.information(torch.zeros(20, 4)) == approx(0, abs=1e-6)
    assert scores.agreement(scores.compute_cluster_ids(features, 4), confident) == approx(1)
    assert scores.agreement(scores.compute_cluster_ids(features, 4), collapsed) == 0
