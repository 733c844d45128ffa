"""The HTML report: one file that opens offline."""

import base64
import datetime
import functools
import itertools
import math
import mimetypes
from collections.abc import Iterable
from pathlib import Path

import jinja2
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from cleanleague.rating import plots
from cleanleague.rating.crossplay import PairScores
from cleanleague.rating.exploits import COMPUTED
from cleanleague.rating.leaderboard import Level
from cleanleague.rating.standings import Standings
from cleanleague.rating.tournament import Tournament
from cleanleague.util.errors import warnings_given
from cleanleague.util.version import VERSION

FIGURES = ("leaderboard", "ratings", "payoff", "experiments", "exploitability", "attacks")
MAX_ROWS = plots.MAX_NAMED_PLAYERS
MAX_DOWNLOAD_BYTES, MAX_LOOKUP_PAIRS = 4 << 20, 125_000  # More would make the page slow to open.
_TEMPLATES = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
_TEMPLATES.loader = jinja2.PackageLoader(__package__, "templates")
_TEMPLATES.add_extension("jinja2.ext.do")


def _address(folder: Path, name: str) -> str | None:
    """The page holds the file itself, so that it can be sent alone. Only a very large one is linked."""
    if not (path := folder / name).exists():
        return None
    if path.stat().st_size > MAX_DOWNLOAD_BYTES:
        return name
    return f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _decimals(values: Iterable[float | None], digits: int = 3) -> int:
    """As many as give the largest value these digits. A column then has one number of decimals."""
    return max(0, digits - 1 - math.floor(math.log10(max((abs(each) for each in values if each), default=1))))


def _draw(
    tournament: Tournament, standings: Standings, bars: dict[str, tuple[float, float, float]], in_table: list[str]
) -> dict[str, object]:
    """Each figure as SVG. They are also written to the folder figures/, with the ranks that the page has."""
    files = {name: tournament.folder / "figures" / name for name in FIGURES}
    for path, kind in itertools.product(files.values(), plots.FILE_KINDS):
        path.with_suffix(f".{kind}").unlink(missing_ok=True)
    rank, bots, unit = standings.rank, tournament.bots, tournament.unit * tournament.by_score
    axis = f"field score ({unit})" if standings.order else "skill (mu)"
    named = {*standings.ranked[:MAX_ROWS], *bots, *([standings.best.name] if standings.best else [])}
    shown = {f"{name}  {rank[name]}": bars[name] for name in rank if name in bars and name in named}
    grey = [f"{name}  {rank.get(name)}" for name in bots]
    notes = f"\n{len(shown)} of the {len(rank):,} players" * (len(shown) < len(rank))
    notes += "\nRank 2.1 leads group 2.\nThe groups never met." * (len(standings.groups) > 1)
    in_payoff = {name: rank[name] for name in in_table or rank}
    drawn: dict[str, object] = {
        "leaderboard": plots.leaderboard_bars(shown, grey, axis + notes, files["leaderboard"]),
        "ratings": plots.rating_curves(standings.levels, tournament.entrants, axis, files["ratings"]),
        "payoff": plots.payoff_image(in_payoff, tournament.tally, bots, unit, files["payoff"]),
    }
    if standings.experiments.compares_runs:
        levels = {bot: bars[bot][0] for bot in bots if bot in bars}
        drawn["experiments"] = plots.experiment_curves(standings.experiments, levels, axis, files["experiments"])
    found, path = standings.exploits.items(), files["exploitability"]
    if exact := {name: Level(each.points, 0) for name, each in found if each.response == COMPUTED}:
        axis = f"exploitability ({tournament.unit})"
        drawn["exploitability"] = plots.rating_curves(exact, tournament.entrants, axis, path)
    elif found:
        scores = {name: each.score for name, each in found}
        drawn["exploitability"] = plots.leaderboard_bars(scores, (), "the best response's score", path)
    if attacks := {name: each.attacks for name, each in found if each.attacks}:
        drawn["attacks"] = plots.attack_curves(attacks, files["attacks"])
    return drawn


def render_report(tournament: Tournament, standings: Standings) -> str:
    ranked, scores = standings.ranked, PairScores(tournament.tally, tournament.by_score)
    chosen = set(standings.cross_play.players if standings.cross_play else ranked)
    in_table = [name for name in ranked if name in chosen] if len(chosen) <= MAX_ROWS else []
    bars = {name: (value, value - 2 * error, value + 2 * error) for name, (value, error) in standings.levels.items()}
    bars |= {name: score.interval for name, score in standings.order.items()}
    low, high = min(bar[1] for bar in bars.values()), max(bar[2] for bar in bars.values())
    padding = (high - low) / 25 or 1
    low, high = low - padding, high + padding
    place = {name: number for number, name in enumerate(ranked)}
    met = sorted(tournament.tally.pairs(), key=lambda pair: min(place[pair[0]], place[pair[1]]))
    reach = plots.colour_limit([each.mean for each in scores.estimates.values()]) if tournament.by_score else 0.5
    page = _TEMPLATES.get_template("report.html").render(
        vars(standings),
        tournament=tournament,
        date=datetime.date.today().isoformat(),
        version=VERSION,
        bars=bars,
        scores=scores,
        in_table=in_table,
        pairs=[
            (place[a], place[b], *record, *(float(f"{each:.5g}") for each in scores.get(a, b) or ()))
            for a, b, *record in met[:MAX_LOOKUP_PAIRS]
        ],
        num_pairs=len(met),
        drawn=_draw(tournament, standings, bars, in_table),
        address=functools.partial(_address, tournament.folder),
        decimals=_decimals,
        reach=reach,
        colour_of=lambda lead: to_hex(plots.SCORE_COLOURS(0.5 + lead / 2)),
        position=lambda value: round(100 * (value - low) / (high - low), 2),
        ticks=[round(tick, 12) + 0.0 for tick in MaxNLocator(5).tick_values(low, high) if low < tick < high],
        computed=COMPUTED,
        warnings=warnings_given,
    )
    return page.encode(errors="replace").decode()  # A path may hold bytes that are not text.
