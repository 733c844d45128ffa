"""Between a PettingZoo game's actions and masks, however they are nested, and our flat ones."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cleanleague.games.actions import ActionLayout, Bounds
from cleanleague.util.errors import require


class _Choices:
    """A Discrete, MultiDiscrete or MultiBinary space."""

    def __init__(self, described: list[Any]) -> None:
        self.is_binary = described[0] == "binary"
        self.sizes = np.full(described[1], 2) if self.is_binary else np.array(described[1])
        self.start = np.array(0 if self.is_binary else described[2])
        self._dtype = np.dtype(str(described[3]) if described[3:] else np.int8 if self.is_binary else np.int64)
        self.size = self.sizes.size

    def original(self, picks: np.ndarray) -> Any:
        if not self.sizes.ndim:
            return int(picks.item()) + int(self.start)
        return (np.reshape(picks, self.sizes.shape).astype(np.int64) + self.start).astype(self._dtype)

    def ours(self, original: np.ndarray) -> np.ndarray | None:
        if original.shape != self.sizes.shape or original.dtype.kind not in "iub":
            return None
        picks = np.ravel(original - self.start)
        return picks if ((picks >= 0) & (picks < self.sizes.ravel())).all() else None

    def flags(self, given: Any) -> np.ndarray:
        size = int(self.sizes.sum())
        if given is None:
            return np.ones(size, np.int8)
        flags = _flat(given)
        if self.is_binary and 2 * len(flags) == size:
            require(np.isin(flags, (0, 1, 2)).all(), "A MultiBinary mask holds 0 (must be off), 1 (on) or 2 (free).")
            flags = np.stack([flags != 1, flags != 0], 1).ravel()
        return _sized(flags, size)


class _Range(Bounds):
    def original(self, units: np.ndarray) -> Any:
        return self.from_units(units.reshape(self.shape))

    def ours(self, original: np.ndarray) -> np.ndarray | None:
        if original.size != self.size or original.dtype.kind not in "iubf":
            return None
        values = original.reshape(self.shape).astype(float)
        return self.to_units(values).ravel() if self.holds(values) else None


def _flat(given: Any) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in given]) if isinstance(given, tuple | list) else np.ravel(given)


def _sized(flags: np.ndarray, size: int) -> np.ndarray:
    require(len(flags) == size, f"An action mask has {len(flags)} flags, and the action space needs {size}.")
    return (flags != 0).astype(np.int8)


def _leaves(described: list[Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], _Choices | _Range]]:
    if described[0] == "parts":
        for key, part in described[1]:
            yield from _leaves(part, (*path, key))
    else:
        yield path, _Range(described) if described[0] == "range" else _Choices(described)


def _nested(described: list[Any], values: Mapping[tuple[Any, ...], Any], path: tuple[Any, ...] = ()) -> Any:
    if described[0] != "parts":
        return values[path]
    parts = {key: _nested(part, values, (*path, key)) for key, part in described[1]}
    return tuple(parts.values()) if described[2] == "tuple" else parts


def _at(nested: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        nested = None if nested is None else nested.get(key) if isinstance(nested, Mapping) else nested[key]
    return nested


class Actions:
    def __init__(self, described: list[Any]) -> None:
        """A space as `describe_action` gives it."""
        self._described = described
        self._leaves = dict(sorted(_leaves(described), key=lambda leaf: isinstance(leaf[1], _Range)))
        self._only = self._leaves.get(())
        self._choices = {path: leaf for path, leaf in self._leaves.items() if isinstance(leaf, _Choices)}
        sizes = tuple(size for leaf in self._choices.values() for size in leaf.sizes.ravel().tolist())
        self._edges = np.cumsum([leaf.size for leaf in self._leaves.values()])
        is_one_pick = isinstance(self._only, _Choices) and not self._only.sizes.ndim
        self.layout = ActionLayout(sizes, int(self._edges[-1]) - len(sizes), is_one_pick)
        self._all_legal = np.ones(self.layout.num_logits, np.int8)

    def mask(self, given: Any) -> np.ndarray:
        """`given` is flat, or nested as the action is. A part with no mask allows everything."""
        if given is None or not self._choices:
            return self._all_legal.copy()
        if isinstance(self._only, _Choices):
            return self._only.flags(given)
        if isinstance(given, Mapping) or (isinstance(given, tuple | list) and not all(map(np.isscalar, given))):
            keys = [key for key, _ in self._described[1]]
            fits = given.keys() <= set(keys) if isinstance(given, Mapping) else keys == list(range(len(given)))
            require(fits, f"An action mask must be flat, or have the parts of the action: {keys}. A Box takes None.")
            flags = np.concatenate([leaf.flags(_at(given, path)) for path, leaf in self._choices.items()])
        else:
            flags = _sized(_flat(given), self.layout.num_flags)
        return np.concatenate([flags, self._all_legal[len(flags) :]])

    def original(self, action: np.ndarray) -> Any:
        if self._only:
            return self._only.original(action)
        parts = zip(self._leaves.items(), np.split(action, self._edges[:-1]), strict=True)
        return _nested(self._described, {path: leaf.original(part) for (path, leaf), part in parts})

    def ours(self, original: Any, mask: np.ndarray) -> np.ndarray | None:
        """None if it is not legal."""
        try:
            parts = [leaf.ours(np.asarray(_at(original, path))) for path, leaf in self._leaves.items()]
        except (LookupError, TypeError, ValueError):
            return None
        if len(found := [part for part in parts if part is not None]) < len(parts):
            return None
        action = np.concatenate(found)
        is_legal = all(
            flags[int(pick)] or not flags.any() for flags, pick in zip(self.layout.split(mask), action, strict=False)
        )
        return action if is_legal else None
