"""The report's plots, as SVG text."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from numpy.typing import ArrayLike

from cleanleague.rating.entrants import Entrant
from cleanleague.rating.leaderboard import LeaderboardRow
from cleanleague.rating.scores import FieldScore
from cleanleague.rating.tally import Tally
from cleanleague.util.errors import printable

# Orange to blue stays readable with any common kind of colour blindness.
SCORE_COLOURS = LinearSegmentedColormap.from_list("score", ["#e08a3c", "#f7f5f0", "#4a98d0"])
LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#8c6d31")
MAX_LEGEND_ENTRIES = 24
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "cleanleague",
    "text.parse_math": False,  # A dollar sign in a name is only a dollar sign.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", bbox_inches="tight", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]


def _spread(heights: Sequence[float], gap: float) -> list[float]:
    """Move ascending label positions apart until none overlap."""
    spread: list[float] = []
    for height in heights:
        spread.append(max(height, spread[-1] + gap) if spread else height)
    return spread


def colour_limit(mean_scores: ArrayLike) -> float:
    """The score that gets the deepest colour. A few lopsided pairs should not leave all the others pale."""
    sizes = np.abs(mean_scores)
    return float(np.quantile(sizes[sizes > 0], 0.9)) if sizes.any() else 1.0


def label_levels(axes: Axes, levels: Mapping[str, float]) -> None:
    """A dotted line at each level, named in the right margin."""
    names = sorted(levels, key=lambda name: (levels[name], name))
    for name in names:
        axes.axhline(levels[name], color="#8a919a", linestyle=":", linewidth=1, zorder=0)
    low, high = axes.get_ylim()
    for height, name in zip(_spread([levels[name] for name in names], (high - low) / 24), names, strict=True):
        # Crowded names are pushed off their levels, so a stroke joins each to its own.
        margin = axes.get_yaxis_transform()
        axes.plot([1, 1.025], [levels[name], height], transform=margin, color="#8a919a", linewidth=0.7, clip_on=False)
        axes.text(1.03, height, name, transform=margin, va="center", color="#5b6470")
    axes.set_ylim(low, high)


@mpl.rc_context(_STYLE)
def rating_curves(
    leaderboard: Sequence[LeaderboardRow],
    entrants: Mapping[str, Entrant],
    order: Mapping[str, FieldScore] | None = None,
) -> str | None:
    """Each learner's rating, or its score in `order`, against training steps, with the bots as level lines."""
    careers: defaultdict[tuple[str, str], list[tuple[int, float, float]]] = defaultdict(list)
    bots, is_main = {}, {}
    for row in leaderboard:
        if order and row.name not in order:
            continue
        entrant, (level, error) = entrants.get(row.name), order[row.name][:2] if order else (row.mu, row.sigma)
        if entrant and entrant.checkpoint:
            is_main[entrant.run, entrant.checkpoint.player] = entrant.checkpoint.is_main
            careers[entrant.run, entrant.checkpoint.player].append((entrant.checkpoint.global_step, level, error))
        elif entrant:
            bots[row.name] = level
    if not careers:
        return None
    runs = sorted({run for run, _ in careers})
    figure = Figure(figsize=(9, 4.4))
    axes = figure.subplots()
    in_order = sorted(careers, key=lambda career: (career[0], not is_main[career], career[1]))
    for number, (run, player) in enumerate(in_order):
        steps, mu, sigma = np.array(sorted(careers[run, player])).T
        colour = LINE_COLOURS[(runs.index(run) if len(runs) > 1 else number) % len(LINE_COLOURS)]
        label = " " + printable(f"{run}: {player}" if len(runs) > 1 else player)[-60:]  # A leading _ would hide it.
        if is_main[run, player]:
            axes.plot(steps, mu, "o-" if player == "main" else "s--", color=colour, markersize=3, label=label)
            axes.fill_between(steps, mu - 2 * sigma, mu + 2 * sigma, color=colour, alpha=0.15, linewidth=0)
        else:  # An exploiter starts again after a snapshot, so no line joins its points.
            marker = "^" if player.startswith("league") else "x"
            axes.errorbar(steps, mu, 2 * sigma, fmt=marker, color=colour, markersize=5, elinewidth=0.6, label=label)
    label_levels(axes, bots)
    axes.set(xlabel="training steps", ylabel="mean score against the field" if order else "skill (mu)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if len(careers) <= MAX_LEGEND_ENTRIES:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2 if len(runs) > 1 else 5, frameon=False)
    return _svg(figure)


@mpl.rc_context(_STYLE)
def payoff_image(players: Sequence[str], tally: Tally, bots: Sequence[str], by_score: bool = False) -> str:
    """The heat map for more players than a table can show. In a very large field, neighbours share a cell."""
    size = min(len(players), 150)
    cell = {name: rank * size // len(players) for rank, name in enumerate(players)}
    points, games = np.zeros((size, size)), np.zeros((size, size))
    if by_score:
        sums = [(a, b, count, total, -total) for (a, b), (count, total, _) in tally.score_sums.items()]
    else:
        sums = [
            (a, b, won + drawn + lost, won + drawn / 2, lost + drawn / 2) for a, b, won, drawn, lost in tally.pairs()
        ]
    for player, opponent, count, own, others in sums:
        for row, column, total in ((cell[player], cell[opponent], own), (cell[opponent], cell[player], others)):
            points[row, column] += total
            games[row, column] += count
    figure = Figure(figsize=(8, 6.6))
    axes = figure.subplots()
    edge = len(players) + 0.5
    scores = np.ma.masked_array(points / np.maximum(games, 1), games == 0)
    colours = SCORE_COLOURS.with_extremes(bad="#d9dde2")
    high = colour_limit(scores.compressed()) if by_score else 1
    image = axes.imshow(
        scores, colours, vmin=-high * by_score, vmax=high, interpolation="none", extent=(0.5, edge, edge, 0.5)
    )
    ranks = sorted((players.index(bot) + 1, bot) for bot in bots if bot in cell)
    for height, (_, bot) in zip(_spread([rank for rank, _ in ranks], len(players) / 36), ranks, strict=True):
        axes.text(1.01, height, bot, transform=axes.get_yaxis_transform(), va="center", color="#5b6470")
    axes.set(xlabel="opponent's rank", ylabel="player's rank")
    style, label = (None, "the player's mean score") if by_score else (PercentFormatter(1), "the player's score")
    figure.colorbar(image, format=style, shrink=0.6, pad=0.16, label=label)
    return _svg(figure)
