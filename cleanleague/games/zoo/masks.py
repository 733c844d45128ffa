"""Finds a PettingZoo game's action mask, under whichever of the usual names the game gives it."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cleanleague.util.errors import UserError

MASK_KEY = "action_mask"
_ADVICE = f"Give a flag for each action, with 1 for a legal one, and call it {MASK_KEY}."
_LEGAL, _MOVES = "(legal|valid|avail|available|allowed|possible)", "(action|move)s?"
_KINDS = {
    "flags": re.compile(f"({_MOVES}|{_LEGAL}({_MOVES})?)masks?"),
    "flags if they fit": re.compile("masks?"),
    "flags or a list": re.compile(f"{_LEGAL}{_MOVES}|legal"),
    "unclear": re.compile(f"(illegal|invalid)({_MOVES}(masks?)?|masks?)"),
}


@functools.lru_cache(1024)
def kind_of(name: Any) -> str | None:
    """What a key or a method with this name holds, if it is about legal actions."""
    word = re.sub(r"^get|[_ -]", "", str(name).lower())
    return next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(word)), None)


def find_mask(obs: Any, info: Mapping[Any, Any], num_flags: int, actions: range | None) -> Any:
    """None if there is none. `actions` are the values of a Discrete space, which a game may list instead of flags."""
    places = (info, obs) if isinstance(obs, Mapping) else (info,)
    for place in places:
        if (mask := place.get(MASK_KEY)) is not None:
            return mask
    named = [(name, value) for place in places for name, value in place.items() if kind_of(name) and value is not None]
    for name, value in sorted(named, key=lambda pair: list(_KINDS).index(str(kind_of(pair[0])))):
        if (mask := _read(name, value, num_flags, actions)) is not None:
            return mask
    return None


def _read(name: Any, value: Any, num_flags: int, actions: range | None) -> Any:
    if (kind := kind_of(name)) == "flags":
        return value
    try:
        array = np.asarray(list(value) if isinstance(value, set | frozenset) else value)
    except ValueError:  # A ragged list holds something else.
        return None
    if array.ndim != 1 or array.dtype.kind not in "biuf":  # Such as a count, or moves in the game's own notation.
        return None
    is_flags = len(array) == num_flags and np.isin(array, (0, 1)).all()
    if kind == "flags if they fit":
        return array if is_flags else None
    is_list = actions and array.dtype.kind != "b" and np.isin(array, actions).all() and len({*array}) == len(array)
    if kind == "unclear" or bool(is_flags) == bool(is_list):
        raise UserError(f"The game's {name!r} is {value!r:.60}, which may be read in more than one way. {_ADVICE}")
    return array if is_flags else np.isin(actions or (), array)


def mask_method(env: Any) -> Callable[[Any], dict[str, Any]] | None:
    """For a game that gives its mask by a method, as for sb3-contrib: a function from an agent to more info."""
    for holder in (env, env.unwrapped):
        for name in dir(holder):
            # Methods such as `legal_moves` are often the rules' own, and list something other than actions.
            if kind_of(name) == "flags" and callable(method := getattr(holder, name)):
                return functools.partial(_call, env, name, method, bool(inspect.signature(method).parameters))
    return None


def _call(env: Any, name: str, method: Any, takes_agent: bool, agent: Any) -> dict[str, Any]:
    """Without an argument, the method may answer for all agents at once, in a dict or in rows."""
    mask = method(agent) if takes_agent else method()
    if isinstance(mask, Mapping):
        return {name: mask.get(agent, mask)}
    agents = list(env.possible_agents)
    is_by_agent = not takes_agent and env.action_space(agent).shape == () and np.shape(mask)[:-1] == (len(agents),)
    return {name: mask[agents.index(agent)] if is_by_agent else mask}
