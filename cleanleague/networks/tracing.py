"""Traces a network's logits into a graph that runs for many players' weights at once, with no critic and no Python."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from cleanleague.networks.flat import FlatNetwork

_aten = torch.ops.aten
_RESHAPES = (_aten.view.default, _aten.expand.default, _aten._unsafe_view.default)


class Actor(nn.Module):
    """What play needs of a network: its logits, and then its next memory if it has one."""

    def __init__(self, network: FlatNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, rows: Tensor, *memory: Tensor) -> tuple[Tensor, ...]:
        outputs, after = self.network.run(self.network.scaled(rows), *memory or (rows,))
        return (outputs[0].float(), after)[: 1 + len(memory)]

    def tensors(self) -> dict[str, Tensor]:
        return {name: each.detach() for name, each in (*self.named_parameters(), *self.named_buffers())}


class Trace(NamedTuple):
    run: Callable[..., Sequence[Tensor]]  # It takes what `Actor` does, and then what `prepare` has returned.
    from_weights: fx.GraphModule  # The operations that depend on the weights alone.

    def prepare(self, players: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """From each player's `Actor.tensors`. The result holds until their weights change."""
        places = self.from_weights.graph.find_nodes(op="placeholder")
        weights = [_stack(own) if place.users else None for place, *own in zip(places, *players, strict=True)]
        return list(self.from_weights(*weights))


def _stack(weights: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(weights)) if len(weights) > 1 else weights[0]


def trace(actor: Actor, inputs: Sequence[Tensor], num_players: int) -> Trace:
    """For exactly as many rows as `inputs` have. With several players, each has an equal share of them."""
    from torch.fx.experimental.proxy_tensor import make_fx  # Late, since it takes seconds.

    originals = {each.untyped_storage().data_ptr() for each in actor.tensors().values() if each.numel()}
    actor = copy.deepcopy(actor)  # Whatever its forward() stores must not reach the real one.
    tensors = actor.tensors()
    before = copy.deepcopy(tensors), actor(*inputs)
    after = actor.tensors(), actor(*inputs)
    torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True, msg="it is random or keeps a state")

    def one(own: list[Tensor], weights: list[Tensor]) -> Any:
        return torch.func.functional_call(actor, dict(zip(tensors, weights, strict=True)), tuple(own))

    def several(own: list[Tensor], weights: list[Tensor]) -> Any:
        by_player = [each.unflatten(0, (num_players, -1)) for each in own]
        return [each.flatten(0, 1) for each in torch.func.vmap(one)(by_player, weights)]

    with warnings.catch_warnings(action="ignore"):
        function = torch.func.functionalize(several if num_players > 1 else one)
        # Fake tensors hold no values, so a branch on one raises, and cannot be frozen into the graph.
        tracer = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)
        module = tracer(list(inputs), [_stack([each] * num_players) for each in tensors.values()])
        if any(each.untyped_storage().data_ptr() in originals for each in (*module.parameters(), *module.buffers())):
            raise ValueError("it reaches weights through a closure, which would give every player the first one's")
        from_rows, from_weights = _split(module, len(inputs))
        example = (*inputs, *Trace(from_rows, from_weights).prepare([[*tensors.values()]] * num_players))
        run = torch.jit.trace(from_rows, example, check_trace=False).forward
        with torch.jit.optimized_execution(False):  # The first run decides. Optimising takes longer than it saves.
            run(*example)
    return Trace(run, from_weights)


def _split(module: fx.GraphModule, num_inputs: int) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The operations that the rows flow through, and the rest. Each costs a microsecond even if it does nothing."""
    for node in module.graph.nodes:
        keeps_shape = node.target in _RESHAPES and node.meta["val"].shape == node.args[0].meta["val"].shape
        if keeps_shape or (node.target is _aten.mul.Tensor and type(node.args[1]) is int and node.args[1] == 1):
            node.replace_all_uses_with(node.args[0])
    module.graph.eliminate_dead_code()
    *nodes, output = module.graph.nodes
    flowing = dict.fromkeys(nodes[:num_inputs])
    for node in (*nodes, output):
        flowing |= {node: None} if node is output or flowing.keys() & node.all_input_nodes else {}
    fixed = [node for node in nodes if node not in flowing]
    handed = [node for node in fixed if flowing.keys() & node.users]

    def graph_of(given: list[fx.Node], steps: list[fx.Node], results: Sequence[fx.Node]) -> fx.GraphModule:
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in given}
        for node in steps:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(tuple(copies[node] for node in results))
        return fx.GraphModule(module, graph)

    steps = [*flowing][num_inputs:-1]
    return graph_of(nodes[:num_inputs] + handed, steps, output.args[0]), graph_of([], fixed, handed)
