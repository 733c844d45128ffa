"""The contenders for the checkpoint to keep, the games among them, and the verdict on those games."""

from collections.abc import Iterable, Sequence
from math import hypot
from typing import NamedTuple

from cleanleague.rating.crossplay import MeanScore, PairScores, Score
from cleanleague.rating.exact import can_be_exact, exact_exploitability
from cleanleague.rating.leaderboard import Level
from cleanleague.rating.repeated_games import Pair, pair_of
from cleanleague.rating.scores import Z_95, fit_scores
from cleanleague.rating.tally import Tally
from cleanleague.rating.tournament import Tournament

MOST_NAMED, ROUNDING = 5, 1e-6


class Best(NamedTuple):
    """The checkpoint to keep. It is plain JSON, so that the ledger can remember it."""

    name: str
    last: str | None  # Its learner's last checkpoint.
    level_with: list[str]
    loses_to: list[str]
    results: dict[str, Sequence[float]]  # By opponent: its wins, draws and losses, and its `Score`.
    is_fresh: bool  # Whether those are from games that played no part in choosing it.
    exploitability: dict[str, float]  # Exact, and of every candidate, if that decided.

    def sentence(self, tournament: Tournament) -> str:
        def listed(names: list[str]) -> str:
            return ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)

        facts = ["it is the last checkpoint"] * (self.name == self.last)
        if exact := self.exploitability:
            facts.append(f"its exact exploitability is the lowest, {exact[self.name]:.4f}")
            if self.last in exact and self.last != self.name:
                facts[-1] += f", where the last checkpoint, {self.last}, has {exact[self.last]:.4f}"
        elif self.last in self.results:
            record, score = self.results[self.last][:3], self.results[self.last][3:]
            figure = f"{MeanScore(*score)} {tournament.unit}" if tournament.by_score else Score(*score)
            games = f"{sum(record):,} " + ("fresh games" if self.is_fresh else "of the games that chose it")
            facts.append(f"it scores {figure} against the last checkpoint, {self.last}, in {games}")
        elif self.last and not facts:
            facts.append(f"it has not played the last checkpoint, {self.last}")
        if not (exact or self.is_fresh) and len(tournament.checkpoints) > 1:
            facts.append("the rating alone chose it, with no playoff")
        facts += [f"it loses to {listed(self.loses_to)}"] * bool(self.loses_to)
        level = f"it could not be told from {listed(self.level_with)}"
        facts.append(level if self.level_with else "no other contender is level with it")
        return f"Keep {tournament.entrants[self.name].path}: {'; '.join(facts)}."


class Playoff:
    """`contenders` are the candidates that exact exploitability, or else the rating, leaves in the race, best first."""

    def __init__(self, tournament: Tournament, exact: bool = True) -> None:
        self._tournament, self._files, played = tournament, tournament.files, tournament.tally.totals()
        entrants = {name: tournament.entrants[name] for name in self._files.values()}
        # An exploiter is trained to beat one opponent, so it is no agent to keep.
        mains = {name: e for name, e in entrants.items() if (e.checkpoint and e.checkpoint.is_main) or not e.in_series}
        self._candidates = mains or entrants
        fitted = fit_scores(tournament.tally) if tournament.by_score else tournament.ratings()
        levels = {name: Level(*fitted[name][:2]) for name in self._candidates if name in fitted and name in played}
        ranked = sorted(levels, key=lambda name: -levels[name].value)
        self.exploitability = self._exact_figures() if exact and len(self._candidates) > 1 else {}
        if figures := self.exploitability:
            lowest = min(figures.values()) + ROUNDING
            self.contenders = [name for name in dict.fromkeys([*ranked, *figures]) if figures[name] <= lowest]
        else:
            top = levels[ranked[0]] if ranked else Level(0, 0)
            reach = {name: Z_95 * hypot(top.error, levels[name].error) for name in ranked}
            self.contenders = [name for name in ranked if top.value - levels[name].value <= reach[name]]
        self.start_afresh()

    def _exact_figures(self) -> dict[str, float]:
        game, checkpoints, figures = self._tournament.game, self._tournament.checkpoints, {}
        for name in self._candidates:
            if not (game and game.tree and can_be_exact(game, network := checkpoints[name].build(game))):
                return {}
            figures[name] = exact_exploitability(game, network, checkpoints[name].greedy)
        return figures

    def last_of(self, name: str) -> str | None:
        """The name under which the last checkpoint of this one's learner was rated."""
        own = self._candidates[name]
        last = own.checkpoint and self._tournament.last_files.get((own.run, own.checkpoint.player))
        return self._files[last] if last and own.in_series else None

    def start_afresh(self) -> None:
        """From here on, `scores` and the verdict rest only on the games that follow."""
        self.scores, self._exhausted = PairScores(Tally(), self._tournament.by_score), set[Pair]()

    def play(self, stage: str, pairs: Iterable[Sequence[str]], games: int) -> None:
        """Share out at most this many games, evenly over the pairs and their seats. The ledger keeps each stage's."""
        tournament, tally, wanted = self._tournament, self.scores.tally, set(map(pair_of, pairs)) - self._exhausted
        known = {pair for pair in wanted if tournament.is_exhausted(*pair)}  # They could only repeat their rated games.
        sources, unknown = dict.fromkeys(known, tournament), sorted(wanted - known)
        if unknown and (each := games // len(unknown) // 2 * 2):
            sources |= dict.fromkeys(unknown, tournament.play_apart(stage, unknown, each, tally))
        for pair, source in sources.items():
            tally.add_pair(source.tally, pair)
        self._exhausted |= {pair for pair, source in sources.items() if source.is_exhausted(*pair)}
        self.scores = PairScores(tally, tournament.by_score)

    def verdict(self, winner: str) -> Best:
        """It rests on the rating's own games if there are no others."""
        tournament, last, is_fresh = self._tournament, self.last_of(winner), any(self.scores.tally.pairs())
        scores = self.scores if is_fresh else PairScores(tournament.tally, tournament.by_score)
        met = {name: score for name in tournament.entrants if (score := scores.get(winner, name))}
        rivals = dict.fromkeys([*self.contenders, *([last] if last and is_fresh else [])])
        unbeaten = [name for name in rivals if name != winner]
        if not self.exploitability:
            unbeaten = [name for name in unbeaten if not scores.clearly_beats(winner, name)]
        loses_to = [name for name in unbeaten if scores.clearly_beats(name, winner) and not self.exploitability]
        level_with = [name for name in unbeaten if name not in loses_to]
        results: dict[str, Sequence[float]] = {
            name: (*scores.tally.record(winner, name), *score) for name, score in met.items()
        }
        return Best(winner, last, level_with, loses_to, results, is_fresh, self.exploitability)

    def remember(self, best: Best) -> None:
        self._tournament.write_note("playoff", [self._field(), best])

    def remembered(self) -> Best | None:
        """The verdict of the last playoff, if that was among these very candidates."""
        field, best = self._tournament.read_note("playoff") or (None, ())
        return Best(*best) if field == self._field() else None

    def _field(self) -> list[object]:
        return [self._tournament.by_score, {name: entrant.key for name, entrant in self._candidates.items()}]
