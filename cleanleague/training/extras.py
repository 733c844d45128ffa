"""Saves and restores the state that a script keeps in `learner.extras`."""

import io
import pickle
from typing import Any

import numpy as np
import torch

from cleanleague.networks import Network
from cleanleague.util.errors import UserError, warn


def _plain(name: str, value: Any) -> Any:
    """A resume state is read without running code. What cannot be read that way must fail now, and not on --resume."""
    value, buffer = value.item() if isinstance(value, np.generic) else value, io.BytesIO()
    try:
        torch.save(value, buffer)
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        raise UserError(
            f"extras[{name!r}] cannot be saved. It, or its state_dict(), may hold only tensors, Python's numbers and "
            "strings, and lists or dicts of those. Turn NumPy arrays into tensors."
        ) from None
    return value


def extras_state(extras: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _plain(name, value.state_dict() if hasattr(value, "state_dict") else value)
        for name, value in extras.items()
    }


def restore_extras(extras: dict[str, Any], state: dict[str, Any], network: Network) -> None:
    """`network` is the learner's, already restored."""
    if unused := state.keys() - extras.keys():
        raise UserError(
            f"The run has saved {', '.join(sorted(unused))}, which this script does not set before it enters Run. "
            "Set that in learner.extras first, or resume with the script and the flags that started the run."
        )
    for name, value in extras.items():
        if name not in state:
            if type(value) is type(network):
                value.load_state_dict(network.state_dict())
            warn(f"The run has not saved {name}, so that starts afresh.")
        elif hasattr(value, "load_state_dict"):
            value.load_state_dict(state[name])
        else:
            extras[name] = _restored(value, state[name])


def _restored(value: Any, saved: Any) -> Any:
    """In place where it can be, since the script or an optimiser may hold the same object."""
    if isinstance(value, torch.Tensor) and isinstance(saved, torch.Tensor):
        value.data = saved.detach().to(value.device)
    elif isinstance(value, dict) and isinstance(saved, dict):
        items = {key: _restored(value.get(key), each) for key, each in saved.items()}
        value.clear()
        value.update(items)
    elif isinstance(value, list) and isinstance(saved, list):
        value[:] = [_restored(old, new) for old, new in zip([*value, *[None] * len(saved)], saved, strict=False)]
    else:
        return saved
    return value
