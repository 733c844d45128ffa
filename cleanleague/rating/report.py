"""The HTML report: one file that opens offline."""

import datetime
import importlib.resources
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from cleanleague.rating import plots
from cleanleague.rating.crossplay import CrossPlay
from cleanleague.rating.exploits import COMPUTED
from cleanleague.rating.scores import signed
from cleanleague.rating.standings import Standings
from cleanleague.rating.tournament import Tournament
from cleanleague.storage.run_files import FINDINGS_COLUMNS, FINDINGS_FILE
from cleanleague.storage.tables import read_table
from cleanleague.util.errors import UserError, warn
from cleanleague.util.version import VERSION

FIGURES = ("leaderboard", "ratings", "payoff", "experiments")
MAX_TABLE_PLAYERS = plots.MAX_NAMED_PLAYERS
TOP_ROWS = 20


class Cell(NamedTuple):
    text: str
    colour: str
    is_clear: bool
    details: str


def _heat_cells(tournament: Tournament, players: Sequence[str]) -> dict[tuple[str, str], Cell]:
    table, cells = CrossPlay(tournament.tally, players, {}, tournament.by_score), {}
    values = [each.score.value for each in table.comparisons]
    limit = plots.colour_limit(values) if table.by_score else 0.5
    decimals = max(0, 1 - math.floor(math.log10(limit)))  # Two digits for the deepest colour.
    for player, opponent, score in table.comparisons:
        text = f"{round(score.value, decimals) + 0.0:.{decimals}f}" if table.by_score else f"{100 * score.value:.0f}"
        colour = to_hex(plots.SCORE_COLOURS(0.5 + (score.value - table.even) / limit / 2))
        record = "-".join(map(str, tournament.tally.record(player, opponent)))
        cells[player, opponent] = Cell(text, colour, not score.low <= table.even <= score.high, f"{record}, {score}")
    return cells


def _findings(tournament: Tournament) -> list[tuple[str, ...]]:
    """From the tables that the entrants' runs wrote as they trained."""
    runs = {entrant.folder / FINDINGS_FILE: entrant.run for entrant in tournament.entrants.values() if entrant.folder}
    found: list[tuple[str, ...]] = []
    for path in sorted(filter(Path.exists, runs)):
        try:
            for row in read_table(path, FINDINGS_COLUMNS):
                name = f"{runs[path]}/" * (len(runs) > 1) + row.name("snapshot")
                scores = [f"{row.number(each):.0%}" if row.cells[each] else "" for each in ("score", "main_score")]
                when = f" at step {row.count('closed_at'):,}" if row.cells["closed_at"] else ""
                found.append((name, *scores, row.name("verdict").replace("no hole", "none") + when))
        except UserError as error:
            warn(f"Left out of the report: {error}")
    return found


def render_report(tournament: Tournament, standings: Standings) -> str:
    """The plots are also written to the folder figures/."""
    leaderboard, ranked, order = standings.leaderboard, standings.ranked, standings.order
    chosen = set(standings.cross_play.players if standings.cross_play else ranked)
    in_table = [name for name in ranked if name in chosen] if len(chosen) <= MAX_TABLE_PLAYERS else []
    if order:
        bars = {name: score.interval for name, score in order.items()}
    else:
        bars = {row.name: (row.mu, row.mu - 2 * row.sigma, row.mu + 2 * row.sigma) for row in leaderboard}
    low, high = min(bar[1] for bar in bars.values()), max(bar[2] for bar in bars.values())
    padding = (high - low) / 25 or 1
    low, high = low - padding, high + padding

    files = {name: tournament.folder / "figures" / name for name in FIGURES}
    bots, by_score, experiment_curves = tournament.bots, tournament.by_score, None
    shown = [name for rank, name in enumerate(ranked) if name in bars and (rank < MAX_TABLE_PLAYERS or name in bots)]
    plots.leaderboard_bars({name: bars[name] for name in shown}, bots, bool(order), files["leaderboard"])
    payoff_image = plots.payoff_image(in_table or ranked, tournament.tally, bots, by_score, files["payoff"])
    if standings.experiments.compares_runs:
        levels = {bot: bars[bot][0] for bot in bots if bot in bars}
        experiment_curves = plots.experiment_curves(standings.experiments, levels, bool(order), files["experiments"])

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = importlib.resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        vars(standings),
        tournament=tournament,
        date=datetime.date.today().isoformat(),
        version=VERSION,
        bars=bars,
        signed=signed,
        colour_of=lambda share: to_hex(plots.SCORE_COLOURS(float(share))),
        rank={name: rank for rank, name in enumerate(ranked, start=1)},
        top_rows=TOP_ROWS if len(ranked) > 1.5 * TOP_ROWS else len(ranked),
        bots=set(tournament.bots),
        position=lambda value: round(100 * (value - low) / (high - low), 2),
        ticks=[round(tick, 12) + 0.0 for tick in MaxNLocator(6).tick_values(low, high) if low < tick < high],
        curves=plots.rating_curves(leaderboard, tournament.entrants, order, files["ratings"]),
        experiment_curves=experiment_curves,
        in_table=in_table,
        cells=_heat_cells(tournament, in_table),
        payoff_image=payoff_image,
        computed=COMPUTED,
        findings=_findings(tournament),
    )
