"""Our losses against skada's."""

import pytest
import torch
from scipy.spatial.distance import pdist
from skada.deep import DANNLoss
from skada.deep.losses import _maximum_mean_discrepancy, dan_loss
from sklearn.metrics.pairwise import rbf_kernel

from amean.losses.domain import domain_loss
from amean.losses.mmd import compute_gram_matrix, mmd, multi_kernel


def test_revgrad_loss_and_gradient():
    logits = torch.randn(16, requires_grad=True)
    source, target = logits.sigmoid().chunk(2)
    expected = DANNLoss()(domain_pred_s=source, domain_pred_t=target)
    actual = domain_loss(-logits)  # skada calls the source 0, and adds the halves where we average
    assert 2 * actual.item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = [torch.autograd.grad(loss, logits)[0] for loss in (2 * actual, expected)]
    torch.testing.assert_close(*gradients)


def test_dan_loss():
    """skada's default kernel does not square the distance, so it is given the published one."""
    features = torch.randn(16, 5, dtype=torch.float64) + torch.arange(16)[:, None] / 8
    source, target = features.chunk(2)
    bandwidth = pdist(features, "sqeuclidean").mean()

    def kernel(a, b):
        return torch.tensor(sum(rbf_kernel(a, b, 2**j / bandwidth) for j in range(-2, 3)))

    expected = _maximum_mean_discrepancy(source, target, kernel)
    assert mmd(multi_kernel(compute_gram_matrix(features)), "biased") == pytest.approx(
        expected.item()
    )

    source, target = source.float(), target.float()
    skada_kernel = (-torch.cdist(features, features) / 2).exp()
    assert mmd(skada_kernel, "biased") == pytest.approx(
        dan_loss(source, target, [2.0]).item(), rel=1e-4
    )
