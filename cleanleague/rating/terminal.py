"""Tables for the terminal. Names are printed as they are, never read as markup."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Literal

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress
from rich.table import Table
from rich.text import Text

from cleanleague.rating.breakdowns import ByMap, BySeat
from cleanleague.rating.experiments import LEAST_SEEDS, Experiments
from cleanleague.rating.leaderboard import LeaderboardRow
from cleanleague.rating.scores import FieldScore, signed
from cleanleague.util.errors import printable

MAX_LEADERBOARD_ROWS, MAX_SEAT_ROWS, MAX_MAP_COLUMNS = 30, 10, 5
LINE_SECONDS = 20.0


class GamesProgress:
    """Counts a tournament's games over all of its rounds, and estimates the time that is left."""

    def __init__(self) -> None:
        self.done = 0
        # What the script knows of the future: the games that follow the present stage, and the count at its end.
        self.planned = self.goal = 0
        self._shown_at = self._started_at = time.monotonic()

    @contextlib.contextmanager
    def round_of(self, count: int) -> Iterator[Callable[[int], None]]:
        """Gives a function that moves the bar on. Where output is not a terminal, it prints a line now and then."""
        console, total = Console(stderr=True), max(self.done + count, self.goal) + self.planned
        columns = BarColumn(), "{task.description}"
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("", total=total)

            def advance(games: int) -> None:
                self.done, now = self.done + games, time.monotonic()
                text = f"{self.done:,} of about {total:,} games"
                if self.done:
                    text += f", {timedelta(seconds=round((now - self._started_at) * (total / self.done - 1)))} left"
                bar.update(task, completed=self.done, description=text)
                if not console.is_terminal and now - self._shown_at > LINE_SECONDS:
                    self._shown_at = now
                    print(f"{text}.", flush=True)

            advance(0)
            yield advance


def print_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]], names: int = 1) -> None:
    """The first `names` columns hold names, and the others numbers. A table without rows is left out."""
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(columns):
        side: Literal["left", "right"] = "left" if index < names else "right"
        table.add_column(Text(printable(column)), justify=side, overflow="fold", no_wrap=index >= names)
    for row in rows:
        table.add_row(*(Text(printable(str(cell)).replace("\n", "?")) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # A log file has no edge to fold names at.
    console.print(Text(f"\n{title}", "bold"))
    console.print(table)


def print_leaderboard(
    title: str, leaderboard: Sequence[LeaderboardRow], bots: Collection[str], order: Mapping[str, FieldScore]
) -> None:
    """With an `order`, that stands in place of mu and sigma."""
    rows: list[Sequence[object]] = []
    for rank, row in enumerate(leaderboard, start=1):
        if rank <= MAX_LEADERBOARD_ROWS or row.name in bots:
            name = f"{row.name} (bot)" if row.name in bots else row.name
            trueskill, mu, sigma = (f"{value:.2f}" for value in (row.trueskill, row.mu, row.sigma))
            score = "-" if row.score is None else signed(row.score)
            figures = (order.get(row.name, "-"), score, trueskill) if order else (trueskill, mu, sigma, score)
            rows.append((rank, name, *figures, row.games, f"{row.wins}-{row.draws}-{row.losses}"))
    columns = ("field score", "score", "trueskill") if order else ("trueskill", "mu", "sigma", "score")
    title += ", ranked by score and not by wins" if order else ""
    print_table(f"Leaderboard: {title}", ("#", "name", *columns, "games", "W-D-L"), rows, names=2)
    if len(rows) < len(leaderboard):
        print(f"The other {len(leaderboard) - len(rows)} players are in leaderboard.csv.")


def print_seats(seats: BySeat, ranked: Sequence[str], bots: Collection[str]) -> None:
    shown = [
        name for rank, name in enumerate(ranked) if (rank < MAX_SEAT_ROWS or name in bots) and name in seats.players
    ]
    rows = [("all players", *seats.overall), *((name, *seats.players[name]) for name in shown)]
    print_table(f"By seat: W-D-L (mean {seats.measure})", ("name", *seats.seats), rows)
    if len(shown) < len(seats.players):
        print("Each player's records are in seats.csv and in the report.")


def print_maps(maps: ByMap, ranked: Sequence[str]) -> None:
    shown = [name for name in ranked if name in maps.players][:MAX_MAP_COLUMNS]
    records = ([maps.players[name][each] for name in shown] for each in maps.maps)
    cells = ([f"{own.share:.0%} of {own.games:,}" if own.games else "-" for own in row] for row in records)
    rows = [(name, *row) for name, row in zip(maps.maps, cells, strict=True)]
    print_table("By map: the score in a player's own games, a draw being half a win", ("map", *shown), rows)
    print("maps.csv has each pair's record on each map.")


def print_experiments(experiments: Experiments, by_score: bool) -> None:
    def with_interval(value: float, low: float | None, high: float | None) -> str:
        return f"{value:.3g}" + ("" if low is None else f" ({low:.3g} to {high:.3g})")

    rows: list[Sequence[object]] = [
        (*row[:2], with_interval(row.mean, row.low, row.high), f"{row.steps:,}") for row in experiments.rows
    ]
    level = "field score" if by_score else "mu"
    print_table("Experiments", ("experiment", "seeds", f"final {level} (95% interval)", "steps"), rows)
    pairs = experiments.pairs[:MAX_LEADERBOARD_ROWS]
    rows = [(*p[:2], p.verdict, f"{p.probability:.0%}", with_interval(p.difference, p.low, p.high)) for p in pairs]
    columns = ("experiment", "against", "verdict", "P(higher)", "lead (95% interval)")
    print_table("Which setting is better?", columns, rows, names=3)
    if min(row.seeds for row in experiments.rows) < LEAST_SEEDS:
        print(f"Fewer than {LEAST_SEEDS} seeds are too few to tell. Train more, with the same flags and new seeds.")
