"""`FusedSequential` and its kernels, against torch's own arithmetic."""

import itertools

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from cleanleague.networks import FusedSequential
from cleanleague.networks.kernels import dense, layer


def fused(*widths):
    torch.manual_seed(0)
    layers = [each for pair in itertools.pairwise(widths) for each in (nn.Linear(*pair), nn.Tanh())]
    return FusedSequential(*layers[:-1])


def assert_as_in_torch(stack, inputs, is_compiled=True):
    """Both its outputs and its gradients, with and without a graph."""
    ours, theirs = stack(inputs), nn.Sequential(*stack)(inputs)
    assert (type(ours.grad_fn) is not type(theirs.grad_fn)) == is_compiled
    pull, weights = torch.randn_like(theirs), [each for each in stack.parameters() if each.requires_grad]
    with torch.no_grad():
        torch.testing.assert_close(stack(inputs), theirs, atol=1e-4, rtol=1e-4)
    found = [[each, *torch.autograd.grad(each, weights, pull)] for each in (ours, theirs)]
    torch.testing.assert_close(*found, atol=1e-4 * max(1, len(inputs) // 1000), rtol=1e-4)


@given(st.lists(st.integers(1, 150), min_size=2, max_size=5), st.integers(16, 500), st.sampled_from([0.1, 1]))
@example([3, 64, 64, 4], 32, 1)
@example([84, 64, 1], 49, 0.1)
@settings(deadline=None, max_examples=150)
def test_layers_of_any_widths_give_torchs_outputs_and_gradients(widths, num_samples, filled):
    stack = fused(*widths)
    assert_as_in_torch(stack, torch.randn(num_samples, widths[0]) * (torch.rand(num_samples, widths[0]) < filled))


def test_equal_rows_share_a_pass_but_keep_their_own_gradients(monkeypatch):
    passes, forward = [], dense.forward
    monkeypatch.setattr(dense, "forward", lambda *given: passes.append(len(given[2])) or forward(*given))
    assert_as_in_torch(fused(3, 8, 2), torch.randint(3, (layer.MANY_ROWS, 3)).float())
    assert_as_in_torch(fused(3, 8, 2), torch.randn(layer.MANY_ROWS, 3))
    assert passes == [27, 27, layer.MANY_ROWS, layer.MANY_ROWS]


class Doubled(nn.Linear):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


@pytest.mark.parametrize(
    "edit",
    [
        lambda stack: stack.__setitem__(1, nn.SiLU()),
        lambda stack: stack.__setitem__(0, Doubled(3, 8)),
        lambda stack: stack.__setitem__(0, nn.Linear(3, 8, bias=False)),
        lambda stack: stack.append(nn.Tanh()),
        lambda stack: stack[1].register_forward_hook(lambda _, __, units: -units),
        lambda stack: stack[2].register_full_backward_hook(lambda _, of_inputs, __: (-of_inputs[0],)),
        lambda stack: prune.random_unstructured(stack[0], "weight", 0.5),
        lambda stack: nn.utils.parametrizations.weight_norm(stack[0]),
        lambda stack: setattr(stack[1], "forward", torch.relu),
    ],
)
def test_layers_that_it_does_not_know_run_as_in_torch(edit):
    edit(stack := fused(3, 8, 2))
    assert_as_in_torch(stack, torch.randn(32, 3), is_compiled=False)


def test_frozen_and_shared_weights_get_torchs_gradients():
    stack = fused(8, 8, 8, 8)
    stack[2].weight, stack[0].bias.requires_grad = stack[4].weight, False
    assert_as_in_torch(stack, torch.randn(32, 8))


def test_a_gradient_reaches_the_layers_before_it():
    stack, inputs = fused(3, 8, 2), torch.randn(32, 3, requires_grad=True)
    torch.testing.assert_close(
        *(torch.autograd.grad(own(inputs).sum(), inputs) for own in (stack, nn.Sequential(*stack)))
    )


def test_layers_that_do_not_fit_together_are_refused_before_a_kernel_reads_them():
    stack = fused(3, 8, 2)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        stack(torch.zeros(32, 2))
    stack[2] = nn.Linear(9, 1)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        stack(torch.zeros(32, 3))


def test_a_gradient_penalty_has_torchs_gradient():
    stack, inputs = fused(3, 8, 2), torch.randn(32, 3)

    def gradients(own):
        first = torch.autograd.grad(own(inputs).square().sum(), [*stack.parameters()], create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), [*stack.parameters()])

    torch.testing.assert_close(gradients(stack), gradients(nn.Sequential(*stack)), atol=1e-3, rtol=1e-4)


def test_a_backward_pass_through_weights_that_have_moved_is_refused():
    stack = fused(3, 8, 2)
    outputs = stack(torch.randn(32, 3))
    with torch.no_grad():
        stack[0].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        outputs.sum().backward()


def test_an_infinite_input_saturates_the_units_and_a_nan_passes_on():
    stack, inputs = fused(3, 8, 2), torch.randn(32, 3)
    inputs[0, 0], inputs[1, 0] = torch.inf, torch.nan
    torch.testing.assert_close(stack(inputs), nn.Sequential(*stack)(inputs), equal_nan=True)
