"""Gathers what learners do between two logged points, and averages it."""

from collections import defaultdict
from collections.abc import Mapping

from cleanleague.training.health import is_truncated
from cleanleague.training.league import MAIN, League
from cleanleague.training.learner import Learner


def prefix(player: str) -> str:
    """The first main agent has the plain metric names, so that its curves overlay published ones."""
    return "" if player == MAIN else f"{player}/"


class Metrics:
    def __init__(self, league: League) -> None:
        self._league = league
        self._samples: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, learner: Learner, values: Mapping[str, float]) -> None:
        start = prefix(learner.name)
        for key, value in values.items():
            self._samples[start + key].append(value)
        league = self._league
        lasting = {*league.game.bots, *league.args.bots, *league.fixed_opponents, learner.target}
        lasting.update(other.name for other in league.learners)
        if episodes := learner.episodes:
            self._samples[f"{start}charts/episodic_return"] += [each for game in episodes for each in game.returns]
            self._samples[f"{start}charts/episodic_length"] += [game.result.ticks for game in episodes]
            self._samples[f"{start}charts/draw_rate"] += [game.outcome == 0 for game in episodes]
            self._samples[f"{start}charts/truncation_rate"] += map(is_truncated, episodes)
        has_unlike_seats, seating, maps = league.game.has_unlike_seats, league.game.seating, league.game.map_names
        for episode in episodes:
            if has_unlike_seats:
                held = [seat for seat, player in enumerate(seating.deal(*episode.match)) if player == learner.name]
                returns = dict(zip(held, episode.returns, strict=True))
                for name, team in zip(seating.team_names, seating.teams, strict=True):
                    if team[0] in returns:
                        self._samples[f"{start}seat_return/{name}"] += [returns[seat] for seat in team]
            if episode.opponent != learner.name:
                # Snapshots get a section of their own, or they would bury the bots' curves.
                section = "win_rate" if episode.opponent in lasting else "pool_win_rate"
                self._samples[f"{start}{section}/{league.game.bot_name(episode.opponent)}"].append(episode.outcome > 0)
            if len(maps) > 1 and episode.opponent in league.game.bots:
                self._samples[f"{start}map_win_rate/{maps[episode.match.seed % len(maps)]}"].append(episode.outcome > 0)

    def take(self) -> dict[str, float]:
        means = {key: sum(values) / len(values) for key, values in self._samples.items()}
        self._samples.clear()
        if means:
            means["charts/pool_size"] = len(self._league.snapshots)
            means["charts/dropped_games"] = self._league.failures.dropped
            means["charts/decisions"] = sum(learner.decisions for learner in self._league.learners)
        return means
