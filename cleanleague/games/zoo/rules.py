"""What a game's module may add to its environment: bots, teams, and how places are decided."""

import inspect
import math
import numbers
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from cleanleague.games.registry import COOPERATIVE, JOINED_PREFIXES
from cleanleague.games.seating import Seating, Teams, halves_of, teams_by_name
from cleanleague.games.traits import read_bots
from cleanleague.games.zoo.table import Table
from cleanleague.util.errors import require
from cleanleague.util.limits import MAX_TEAMS


def _takes_seat(bot: Any) -> bool:
    try:
        return "seat" in inspect.signature(bot.__call__ if inspect.isclass(bot) else bot).parameters
    except ValueError:  # Compiled code may have no signature.
        return False


def _read_teams(module: ModuleType | None, env: Any, names: list[str]) -> Teams | None:
    teams = getattr(module, "TEAMS", None)
    title = str(getattr(env, "metadata", {}).get("name")).rpartition("_v")[0]
    if teams is None and title in COOPERATIVE:
        return [names]
    # Two seats need no teams, and their game may use this name for something else.
    if len(names) == 2 and teams not in ([list(env.possible_agents)], [tuple(env.possible_agents)]):
        return None
    if teams is None:
        return teams_by_name(names, JOINED_PREFIXES.get(title))
    return teams(env.unwrapped) if callable(teams) else teams


def _read_places(module: ModuleType | None, num_seats: int) -> Any:
    """A game for two may use this name for something else, too."""
    places = getattr(module, "places", None)
    if num_seats > 2 or not inspect.isfunction(places):
        return places if num_seats > 2 and callable(places) else None
    arguments = list(inspect.signature(places).parameters)
    require(
        arguments[1:] == ["returns"] or len(arguments) != 2 or hasattr(module, "winner"),
        "it is unclear whether its places() decides the games. Call its second argument `returns`, or rename it",
    )
    return places if arguments[1:] == ["returns"] else None


class HouseRules:
    def __init__(self, module: ModuleType | None, env: Any) -> None:
        names = [str(agent) for agent in env.possible_agents]
        self.bots, teams = read_bots(module), _read_teams(module, env, names)
        self.is_crowd = teams is None and len(names) > MAX_TEAMS  # It can be played only if it proves cooperative.
        self.seating = Seating(names, halves_of(names) if self.is_crowd else teams)
        self.seating.check()
        self.bots_told_seat = {name for name, bot in self.bots.items() if _takes_seat(bot)}
        self.agents = list(env.possible_agents)
        self._winner, self._places = getattr(module, "winner", None), _read_places(module, len(names))
        require(not (self._winner and self._places), "it has both winner() and places(). Keep one")
        self.has_judge = bool(self._winner or self._places)
        self.rank_by = getattr(module, "RANK_BY", None)
        require(self.rank_by in (None, "wins", "score"), f'its RANK_BY is {self.rank_by!r}. Make it "wins" or "score"')

    def places(self, table: Table) -> list[float] | None:
        """By seat, where lower is better. None if the returns decide."""
        if not (judge := self._winner or self._places):
            return None
        answer = judge(table.env.unwrapped, dict(zip(table.agents, table.returns, strict=True)))
        if not self._winner:
            return self._read_places(answer)
        seats = [] if answer is None else self._seats_of(answer)
        require(seats is not None, f"winner() gave {answer!r}. It must give None or one of {self.agents}, or a list.")
        winners = {seat for team in self.seating.teams if set(team) & set(seats or ()) for seat in team}
        return [float(seat not in winners) for seat in range(len(self.agents))]

    def _seats_of(self, named: Any) -> list[int] | None:
        """Those of an agent, of a team's name, or of a list of either."""
        if not isinstance(named, list | set) and named in self.agents:
            return [self.agents.index(named)]
        if isinstance(named, str) and named in self.seating.team_names:
            return list(self.seating.teams[self.seating.team_names.index(named)])
        if not isinstance(named, list | tuple | set):
            return None
        parts = [self._seats_of(each) for each in named]
        return None if None in parts else [seat for part in parts for seat in part or ()]

    def _read_places(self, answer: Any) -> list[float]:
        ranked = answer.items() if isinstance(answer, Mapping) else ()
        if isinstance(answer, list | tuple):
            ranked = [(named, place) for place, named in enumerate(answer)]  # type: ignore[assignment]
        given = [(named, place) for named, place in ranked if isinstance(place, numbers.Real) and math.isfinite(place)]
        found = sorted((seat, place) for named, place in given for seat in self._seats_of(named) or ())
        require(
            [seat for seat, _ in found] == list(range(len(self.agents))),
            f"places() gave {answer!r}. It must give a place to each of {self.agents}: as a dict in which 1 is "
            "the best, or as a list from first to last.",
        )
        return [float(place) for _, place in found]
