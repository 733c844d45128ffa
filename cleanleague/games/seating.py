"""Deals a game's seats to the two players of a match, so that ledgers, payoffs and ratings stay pairwise."""

import functools
import itertools
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from cleanleague.util.errors import require
from cleanleague.util.limits import MAX_SEATS, MAX_TEAMS

T = TypeVar("T")
Teams = Sequence[Sequence[Any]] | Mapping[str, Sequence[Any]]
NO_OPPONENT = "is cooperative: its seats share one reward. It trains, but cannot be rated without an opponent."


def seat_flags(count: int) -> np.ndarray:
    """By seat, the inputs that tell a network where it sits: one flag for two seats, and otherwise one for each."""
    return np.eye(count, dtype=np.float32)[:, count == 2 :]


def _prefix(name: str) -> str | None:
    found = re.fullmatch(r"(.+)_\d+", name)
    return found[1] if found else None


def teams_by_name(names: Sequence[str], joined: Mapping[str, str] | None = None) -> Teams | None:
    """Names such as red_0 and blue_1 make teams if they have exactly two prefixes. `joined` renames prefixes."""
    teams: dict[str, list[str]] = {}
    for name in names:
        if (prefix := _prefix(name)) is None:
            return None
        teams.setdefault((joined or {}).get(prefix, prefix), []).append(name)
    return teams if len(teams) == 2 < len(names) else None


def halves_of(names: Sequence[str]) -> Teams:
    return {"first half": names[: len(names) // 2], "second half": names[len(names) // 2 :]}


def _mean(values: Sequence[float], seats: Sequence[int]) -> float:
    return sum(values[seat] for seat in seats) / len(seats)


def _sign(value: float) -> int:
    value = round(value, 9)  # Sums in another order differ in the last digit, which must not decide a draw.
    return (value > 0) - (value < 0)


class Seating:
    """A seat that is in no team is a team of one. A match's seed picks a split, which gives each player half the teams.

    Every split is played both ways round, so each player holds each seat equally often.
    """

    def __init__(self, seats: int | Sequence[Any] = 2, teams: Teams | None = None) -> None:
        """`seats` is their number or their names. `teams` holds lists of those names, and may name each list."""
        self.names = tuple(map(str, range(seats) if isinstance(seats, int) else seats))
        self.count = len(self.names)
        require(self.count <= MAX_SEATS, f"it has {self.count:,} seats. Give it at most {MAX_SEATS:,}")
        named = {} if teams is None else self._read_teams(teams)
        self.may_hide_teams = teams is None and self.count > 2
        self.is_cooperative = len(named) == 1  # With no other team, its own seats are shared out.
        if self.is_cooperative and self.count > MAX_TEAMS:
            named = self._read_teams(halves_of(self.names))
        elif len(named) < 2:
            named = {(seat,): name for seat, name in enumerate(self.names)}
        self.teams = tuple(sorted(named))
        self.team_names = tuple(named[team] for team in self.teams)

    def _read_teams(self, teams: Teams) -> dict[tuple[int, ...], str]:
        lists = list(teams.values()) if isinstance(teams, Mapping) else teams
        is_lists = isinstance(lists, list | tuple) and all(isinstance(team, list | tuple | set) for team in lists)
        require(is_lists and all(lists), f"its TEAMS must be lists of agents, as in [{list(self.names[:1])}, ...]")
        listed = [str(member) for team in lists for member in team]
        for name in listed:
            require(name in self.names, f"its TEAMS list {name!r}, who is not among its agents, {list(self.names)}")
        for name in self.names:
            require(listed.count(name) == 1, f"{name!r} is in {listed.count(name)} of its TEAMS. Put it in exactly one")
        members = [tuple(sorted(self.names.index(str(member)) for member in team)) for team in lists]
        if isinstance(teams, Mapping):
            return dict(zip(members, map(str, teams), strict=True))
        prefixes = [{_prefix(self.names[seat]) for seat in team} for team in members]
        return {
            team: str(*own) if len(own) == 1 and None not in own and prefixes.count(own) == 1 else self._joined(team)
            for team, own in zip(members, prefixes, strict=True)
        }

    def _joined(self, team: Sequence[int]) -> str:
        return "+".join(self.names[seat] for seat in team)

    def check(self) -> None:
        require(self.count >= 2, f"it has {self.count} of the two or more agents that self-play needs")
        require(len(set(self.names)) == self.count, "two of its agents have the same name. Rename one")
        require(
            len(self.teams) <= MAX_TEAMS,
            f"{len(self.teams)} of its agents or teams play for themselves. Give it at most {MAX_TEAMS}, or list TEAMS",
        )

    @functools.cached_property
    def splits(self) -> list[tuple[int, ...]]:
        """For each split, the player that holds each seat: 0 for the first, and 1 for the second."""
        count, team_of = len(self.teams), {seat: number for number, team in enumerate(self.teams) for seat in team}
        halves = [half for half in itertools.combinations(range(count), count // 2) if count % 2 or 0 in half]
        if count > 4:  # A pair may play only a few in a row, and those should not be alike.
            halves.sort(key=lambda half: zlib.crc32(bytes(half)))
        return [tuple(int(team_of[seat] not in half) for seat in range(self.count)) for half in halves]

    def sides(self, seed: int) -> tuple[int, ...]:
        return self.splits[seed % len(self.splits)]

    def deal(self, pair: tuple[T, T], seed: int) -> tuple[T, ...]:
        """What is given for the first and the second player, by seat."""
        return pair if self.count == 2 else tuple(pair[side] for side in self.sides(seed))

    def lead(self, values: Sequence[float], seed: int) -> float:
        """The mean over the first player's seats, less the mean over the second's."""
        if self.count == 2:
            return round(values[0] - values[1], 9)
        sides = self.sides(seed)
        first, second = ([seat for seat, own in enumerate(sides) if own == side] for side in range(2))
        return round(_mean(values, first) - _mean(values, second), 9)

    def outcome(self, values: Sequence[float], seed: int) -> int:
        return _sign(self.lead(values, seed))

    def seat_outcomes(self, values: Sequence[float]) -> list[float]:
        """From 1 for a seat whose team is ahead of all the others, to -1 for one that is behind them all."""
        means, outcomes = [_mean(values, team) for team in self.teams], [0.0] * self.count
        for team, own in zip(self.teams, means, strict=True):
            for seat in team:
                outcomes[seat] = sum(_sign(own - other) for other in means) / (len(means) - 1)
        return outcomes


TWO_SEATS = Seating(2)
