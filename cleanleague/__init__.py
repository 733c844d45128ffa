"""The plumbing behind the cleanleague scripts. `load_policy` plays a checkpoint in its game's own environment."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from cleanleague.util import version

if TYPE_CHECKING:
    from cleanleague.policy import Policy

__version__ = version.VERSION
__all__ = ["load_policy"]


def load_policy(path: str | os.PathLike[str], agent: str | None = None, search: int = 0) -> Policy:
    """The player in a checkpoint, with `reset()` and `predict(obs, mask=None)`.

    `agent` names the network that the file must hold. Built-in networks need no name.
    With `search`, `predict` takes a position, and searches with that many simulations.
    """
    from cleanleague.policy import Policy  # Imported late, so that the games can be used without torch.

    return Policy(path, agent, search)
