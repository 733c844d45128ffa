"""Builds the torch module that a flat network wraps: a script's `Agent`, the user's own class, or a stock one."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from torch import nn

from cleanleague.networks.base import check_hidden_sizes
from cleanleague.networks.stock import HeadlessAgent, StockAgent, WithMemory
from cleanleague.util.errors import UserError, require
from cleanleague.util.user_code import import_named, is_user_code


def takes(kind: Any, *arguments: str) -> bool:
    return inspect.signature(kind).parameters.keys() >= set(arguments)


def module_class(agent: str, config: Mapping[str, Any]) -> Any:
    if is_user_code(agent):
        return import_named(agent)
    return StockAgent if agent == "mlp" or config.keys() & {"trunk", "recurrent"} else HeadlessAgent


def build_module(kind: Any, shape: tuple[int, ...], num_logits: int, agent: str, config: Mapping[str, Any]) -> Any:
    """A class is given those of `hidden_sizes`, `trunk` and `recurrent` that it takes."""
    hidden_sizes, recurrent = tuple(config.get("hidden_sizes", ())), bool(config.get("recurrent"))
    options: dict[str, Any] = {"hidden_sizes": hidden_sizes} if "hidden_sizes" in config else {}
    if "trunk" in config or not is_user_code(agent):
        options |= {"trunk": config.get("trunk", agent), "recurrent": recurrent}
    options = {name: value for name, value in options.items() if takes(kind, name)}
    require(
        hidden_sizes or kind is HeadlessAgent or not (recurrent or options.get("trunk", "mlp") != "mlp"),
        "A trunk or a memory takes its width from --hidden-sizes. Give at least one.",
    )
    try:
        inspect.signature(kind).bind(shape, num_logits, **options)
    except TypeError:
        raise UserError(
            f"{kind.__name__} must take two arguments, the observation's shape and the number of logits. "
            "It may also take hidden_sizes, and both trunk and recurrent."
        ) from None
    check_hidden_sizes(hidden_sizes, math.prod(shape) if options.get("trunk") == "mlp" else 1, num_logits)
    module = kind(shape, num_logits, **options)
    is_module = isinstance(module, nn.Module) and list(module.parameters())
    require(is_module, f"{kind.__name__} must be a torch.nn.Module with weights.")
    if recurrent and "recurrent" not in options:
        has_features = callable(getattr(module, "features", None))
        require(has_features, f"For --recurrent, give {kind.__name__} a method features(obs) for the GRU to read.")
        return WithMemory(module.eval(), shape, num_logits, hidden_sizes[-1])
    return module
