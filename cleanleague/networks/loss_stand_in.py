"""Decides whether the compiled loss may stand in for a script's `ppo_loss`."""

import ast
import functools
import hashlib
import linecache
import sys
from collections.abc import Callable, Sequence
from types import CodeType, SimpleNamespace
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from cleanleague.networks import plain_loss, statistics
from cleanleague.networks.gradients import as_arrays
from cleanleague.networks.mlp import MLP

Loss = TypeVar("Loss", bound=Callable[..., tuple[Tensor, dict[str, Tensor]]])

# The `digest` of each trainer's `ppo_loss`, and the settings with which that has more than the three usual terms.
# Trial calls alone would miss an edit that acts only now and then.
UNEDITED = {
    "745b2103703aeeca": ("recurrent", "average_coef", "barrier_coef"),
    "ea4dd6424d2a6fba": ("recurrent", "average_coef", "barrier_coef", "upgo_coef", "teacher"),
}
_NAMES = {"torch": torch, "F": torch.nn.functional} | {
    name: getattr(statistics, name) for name in ("mean_and_std", "ratio_statistics")
}
_EVALUATE = MLP.evaluate  # A script may patch the class.
_COEFFICIENTS, _COLUMNS = ("clip_coef", "ent_coef", "vf_coef"), ("logprobs", "values", "advantages")


def digest(code: CodeType) -> str | None:
    """Of a top-level function's text, without its comments and layout. None unless its file holds just what runs."""
    linecache.checkcache(code.co_filename)
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
        if code not in compile(tree, code.co_filename, "exec", dont_inherit=True).co_consts:
            return None
    except SyntaxError:  # A notebook's cell may hold more than Python.
        return None
    texts = [ast.unparse(node) for node in tree.body if getattr(node, "name", None) == code.co_name]
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:16]


def compiled_while_unedited(written: Loss) -> Loss:
    """For `ppo_loss`. Whatever the compiled loss was not made for runs as it is written."""
    code = getattr(written, "__code__", None)
    if not code or not (settings := UNEDITED.get(digest(code) or "")):
        return written
    script = written.__globals__

    def from_outputs(
        coefficients: Sequence[float], columns: Sequence[Tensor], moments: Tensor | None, outputs: Sequence[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        args = SimpleNamespace(**dict.fromkeys(settings), **dict(zip(_COEFFICIENTS, coefficients, strict=True)))
        batch = SimpleNamespace(obs=None, mask=None, actions=None, **dict(zip(_COLUMNS, columns, strict=True)))
        return written(args, SimpleNamespace(evaluate=lambda *_: outputs), batch, moments)

    agrees = functools.cache(lambda: _agrees(from_outputs))

    @functools.wraps(written)
    def ppo_loss(args: Any, network: Any, batch: Any, moments: Tensor | None = None) -> Any:
        is_plain = (
            getattr(network.evaluate, "__func__", None) is _EVALUATE
            and not any(getattr(args, name) for name in settings)
            and all(script.get(name) is own for name, own in _NAMES.items())
            and not sys.gettrace()  # A debugger must stop at the script's lines.
        )
        if is_plain and (passes := network.passes(batch.obs, batch.mask, batch.actions)) and agrees():
            given = [getattr(args, name) for name in _COEFFICIENTS], [getattr(batch, name) for name in _COLUMNS]
            if targets := _targets(*given, moments, len(batch.actions)):
                return plain_loss.PlainLoss.apply(
                    passes, targets, lambda outputs: from_outputs(*given, moments, outputs)[0], *passes.parameters
                )
        return written(args, network, batch, moments)

    return cast(Loss, ppo_loss)


def _targets(coefficients: Sequence[Any], columns: Sequence[Tensor], moments: Any, count: int) -> tuple[Any, ...]:
    """For `plain_loss.terms`. Empty unless all are plain numbers, of the usual shapes and with no gradient."""
    arrays = as_arrays(columns) if all(each.shape == (count,) for each in columns) else []
    if not arrays or not all(isinstance(each, int | float) for each in coefficients):
        return ()
    if moments is None:
        moments = statistics.moments_of(arrays[-1])
    elif not isinstance(moments, Tensor) or moments.shape != (2,) or not as_arrays([moments]):
        return ()
    return tuple(arrays), tuple(map(float, moments)), tuple(map(float, coefficients))


@torch.inference_mode(False)
@torch.enable_grad()
def _agrees(from_outputs: Callable[..., tuple[Tensor, dict[str, Tensor]]]) -> bool:
    """On a trial batch whose ratios are clipped at both ends, in the loss, its statistics and its gradient."""
    trial = np.random.RandomState(0).normal(0, 0.3, (6, 64)).astype(np.float32)  # A frozen stream.
    outputs, columns, coefficients = (
        torch.tensor(trial[:3], requires_grad=True),
        [*torch.from_numpy(trial[3:])],
        [0.2, 0.3, 0.7],
    )
    loss, stats = from_outputs(coefficients, columns, None, outputs)
    written = loss.detach(), torch.stack([*stats.values()]), *torch.autograd.grad(loss, outputs)
    compiled = plain_loss.terms(tuple(trial[:3]), *_targets(coefficients, columns, None, trial.shape[1]))
    return tuple(stats) == plain_loss.STATISTICS and all(
        np.allclose(own.numpy(), other, rtol=1e-4, atol=1e-6) for own, other in zip(written, compiled, strict=True)
    )
