"""A minibatch's statistics, compiled for float32 and in torch for any other type."""

import math

import pytest
import torch

from cleanleague.networks.statistics import mean_and_std, ratio_statistics


@pytest.mark.parametrize("kind", [torch.float32, torch.float64])
def test_a_large_mean_does_not_drown_the_spread(kind):
    mean, std = mean_and_std(torch.tensor([-3, 3] * 500, dtype=kind) + 1e6)
    assert (mean.item(), std.item()) == (1e6, 3) and std.dtype == kind
    assert [each.item() for each in mean_and_std(torch.tensor([2], dtype=kind))] == [2, 0]
    assert all(each.isnan() for each in mean_and_std(torch.tensor([1, math.nan], dtype=kind)))


def test_a_gradient_passes_through_the_mean_and_the_spread():
    values = torch.tensor([0.0, 2.0], requires_grad=True)
    mean, std = mean_and_std(values)
    (mean + 3 * std).backward()
    assert values.grad.tolist() == [-1, 2]


@pytest.mark.parametrize("kind", [torch.float32, torch.float64])
def test_the_ratios_statistics_are_cleanrls(kind):
    ratio = torch.tensor([1.5, 0.9, 1.0, 0.5], dtype=kind, requires_grad=True)
    found = ratio_statistics(ratio.log(), ratio, ratio.clamp(0.8, 2))
    old_kl = -math.log(1.5 * 0.9 * 0.5) / 4
    expected = {"old_approx_kl": old_kl, "approx_kl": old_kl - 0.1 / 4, "clipfrac": 0.25}
    assert {name: value.item() for name, value in found.items()} == pytest.approx(expected)
    assert not any(value.requires_grad for value in found.values())
