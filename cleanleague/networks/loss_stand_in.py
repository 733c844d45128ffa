"""Decides whether compiled code may stand in for a script's `find_gradients`, and the `ppo_loss` that it calls."""

import ast
import functools
import hashlib
import linecache
import operator
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks import plain_loss
from cleanleague.networks.compiled import Passes
from cleanleague.networks.gradients import as_arrays
from cleanleague.networks.mlp import MLP
from cleanleague.networks.transfer import take_rows

Function = TypeVar("Function", bound=Callable[..., Any])

# The `digest` of each trainer's two functions, and the settings with which its loss is more than the three usual terms.
# Trial calls alone would miss an edit that acts only now and then.
UNEDITED = {
    "85a9d6d540130cdd": ("recurrent", "average_coef", "barrier_coef"),
    "94c09e82f56d5f0a": ("recurrent", "average_coef", "barrier_coef", "upgo_coef", "teacher"),
}
_IMPORTS = {"torch": torch, "F": torch.nn.functional, "take_rows": take_rows}
_torch_calls = functools.partial(
    operator.attrgetter("min", "stack", "nn.functional.mse_loss", "Tensor.backward"), torch
)
_TORCH_CALLS = _torch_calls()
_EVALUATE = MLP.evaluate  # A script may patch the class.
_COEFFICIENTS, _COLUMNS = ("clip_coef", "ent_coef", "vf_coef"), ("logprobs", "values", "advantages")


def digest(*functions: Any) -> str:
    """Of top-level functions' text, without its comments and layout. Empty unless their file holds just what runs."""
    if not all(isinstance(each, FunctionType) for each in functions):
        return ""
    codes, path = [each.__code__ for each in functions], functions[0].__code__.co_filename
    linecache.checkcache(path)
    try:
        tree = ast.parse("".join(linecache.getlines(path)))
        in_file = compile(tree, path, "exec", dont_inherit=True).co_consts
    except SyntaxError:  # A notebook's cell may hold more than Python.
        return ""
    definitions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    by_line = {min([node.lineno, *(each.lineno for each in node.decorator_list)]): node for node in definitions}
    if not all(code in in_file and code.co_firstlineno in by_line for code in codes):
        return ""
    text = "".join(ast.unparse(by_line[code.co_firstlineno]) for code in codes)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def compiled_while_unedited(written: Function) -> Function:
    """For `find_gradients`. Whatever the compiled form was not made for runs as it is written."""
    script = getattr(written, "__globals__", {})
    ppo_loss: Any = script.get("ppo_loss")
    if not (settings := UNEDITED.get(digest(written, ppo_loss))):
        return written
    names, codes = _IMPORTS | {"ppo_loss": ppo_loss}, (written.__code__, ppo_loss.__code__)
    agrees = functools.cache(lambda: _agrees(ppo_loss, settings))

    def is_as_it_was() -> bool:
        """A script may replace what the two functions call, and a reloader may replace their code."""
        has_own_names = all(script.get(name) is own for name, own in names.items()) and _torch_calls() == _TORCH_CALLS
        return has_own_names and (written.__code__, ppo_loss.__code__) == codes

    @functools.wraps(written)
    def find_gradients(args: Any, learner: Any, batch: Any, rows: np.ndarray, moments: Tensor | None) -> Any:
        is_plain = (
            getattr(learner.network.evaluate, "__func__", None) is _EVALUATE
            and not any(getattr(args, name) for name in settings)
            and is_as_it_was()
            and type(batch) is script["Batch"]
            and _has_plain_fields(type(batch))
            and torch.is_grad_enabled()
            and not _is_debugged()
        )
        if is_plain and batch.obs.is_cpu and (targets := _targets(args, batch, rows, moments)):
            passes = learner.network.passes(*take_rows([batch.obs, batch.mask, batch.actions], rows))
            if passes and all(map(_only_takes_its_gradient, passes.parameters)) and agrees():
                learner.optimizer.zero_grad()
                return list(plain_loss.STATISTICS), _add_gradients(passes, targets)
        return written(args, learner, batch, rows, moments)

    return cast(Function, find_gradients)


def _has_plain_fields(kind: Any) -> bool:
    """A subclass of a named tuple, or a property in one, could compute something from a minibatch's rows."""
    return kind.__base__ is tuple and {"obs", "mask", "actions", *_COLUMNS} <= {*getattr(kind, "_fields", ())}


def _is_debugged() -> bool:
    """A debugger must stop at the script's lines. From Python 3.12 on, it may watch through `sys.monitoring`."""
    monitoring = getattr(sys, "monitoring", None)
    has_debugger = sys.gettrace() or (monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID))
    return bool(has_debugger or torch.is_anomaly_enabled())


def _targets(args: Any, batch: Any, rows: np.ndarray, moments: Any) -> tuple[Any, ...]:
    """For `plain_loss.terms`. Empty unless all are plain numbers, of the usual shapes and with no gradient."""
    coefficients, columns = [getattr(args, name) for name in _COEFFICIENTS], [getattr(batch, name) for name in _COLUMNS]
    arrays = [each.take(rows) for each in as_arrays(columns)] if all(each.ndim == 1 for each in columns) else []
    if not arrays or not all(isinstance(each, int | float) for each in coefficients):
        return ()
    if moments is None:
        moments = plain_loss.mean_and_std(arrays[-1])
    elif not isinstance(moments, Tensor) or moments.shape != (2,) or not as_arrays([moments]):
        return ()
    return tuple(arrays), tuple(map(float, moments)), tuple(map(float, coefficients))


def _only_takes_its_gradient(weight: Tensor) -> bool:
    return (
        weight.requires_grad and weight.is_leaf and not (weight._backward_hooks or weight._post_accumulate_grad_hooks)
    )


@torch.no_grad()
def _add_gradients(passes: Passes, targets: tuple[Any, ...]) -> Tensor:
    """As `backward` does. Returns the statistics."""
    statistics, of_outputs = plain_loss.terms(passes.forward(), *targets)
    for weight, gradient in zip(passes.parameters, passes.backward(*of_outputs), strict=True):
        weight.grad = gradient if weight.grad is None else weight.grad.add_(gradient)
    return torch.from_numpy(statistics)


def _agrees(ppo_loss: Callable[..., Any], settings: Sequence[str]) -> bool:
    """In its statistics and its gradient, on a trial batch whose ratios are clipped at both ends."""
    trial = np.random.RandomState(0).normal(0, 0.3, (6, 64)).astype(np.float32)  # A frozen stream.
    outputs, columns = torch.tensor(trial[:3], requires_grad=True), torch.from_numpy(trial[3:])
    args = SimpleNamespace(**dict.fromkeys(settings), clip_coef=0.2, ent_coef=0.3, vf_coef=0.7)
    batch = SimpleNamespace(obs=None, mask=None, actions=None, **dict(zip(_COLUMNS, columns, strict=True)))
    loss, stats = ppo_loss(args, SimpleNamespace(evaluate=lambda *_: outputs), batch)
    written = torch.stack([*stats.values()]), *torch.autograd.grad(loss, outputs)
    compiled = plain_loss.terms(tuple(trial[:3]), *_targets(args, batch, np.arange(trial.shape[1]), None))
    return tuple(stats) == plain_loss.STATISTICS and all(
        np.allclose(own.numpy(), other, rtol=1e-4, atol=1e-6) for own, other in zip(written, compiled, strict=True)
    )
