"""The report's plots. Each is given as SVG text, and written to `save_as` as PDF and PNG."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter
from numpy.typing import ArrayLike

from cleanleague.rating.entrants import Entrant
from cleanleague.rating.experiments import Experiments
from cleanleague.rating.leaderboard import LeaderboardRow, learning_curves, levels_of
from cleanleague.rating.scores import FieldScore
from cleanleague.rating.tally import Tally
from cleanleague.util.errors import printable
from cleanleague.util.files import write_atomically

# Orange to blue stays readable with any common kind of colour blindness.
SCORE_COLOURS = LinearSegmentedColormap.from_list("score", ["#e08a3c", "#f7f5f0", "#4a98d0"])
LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#8c6d31")
MAX_LEGEND_ENTRIES, MAX_NAMED_PLAYERS = 24, 40
FILE_KINDS = {"pdf": {"CreationDate": None}, "png": {}}  # Each with its metadata.
PRINT_DPI = 300
# matplotlib's own font has no East Asian or Indian scripts, so the machine's fonts for them stand behind it.
_MORE_SCRIPTS = re.compile(
    r"Noto Sans (CJK SC|Devanagari|Thai)|PingFang SC|Microsoft YaHei|Malgun Gothic|Arial Unicode MS"
)
_FONTS = ["DejaVu Sans", *filter(_MORE_SCRIPTS.fullmatch, sorted(font_manager.get_font_names()))]
_STYLE: Any = {
    "font.family": [*_FONTS, "sans-serif"],
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Many journals refuse the default, Type 3.
    "svg.hashsalt": "cleanleague",
    "text.parse_math": False,  # A dollar sign in a name is only a dollar sign.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def _svg(figure: Figure, save_as: Path | None) -> str:
    box = figure.get_tightbbox().padded(0.1)  # Once, since it takes as long as drawing.
    for kind, metadata in FILE_KINDS.items():
        if save_as:
            figure.savefig(content := io.BytesIO(), format=kind, bbox_inches=box, dpi=PRINT_DPI, metadata=metadata)
            write_atomically(save_as.with_suffix(f".{kind}"), content.getvalue())
    text = io.StringIO()
    figure.savefig(text, format="svg", bbox_inches=box, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _label(name: str) -> str:
    """A character that no font has is written as its code point, since empty boxes all look alike."""
    fonts = [font_manager.get_font(font_manager.findfont(family)) for family in _FONTS]
    text = " " + printable(name)[-60:]  # A legend would hide a name that starts with _.
    return "".join(c if any(font.get_char_index(ord(c)) for font in fonts) else f"[{ord(c):X}]" for c in text)


def _level_name(by_score: bool) -> str:
    return "mean score against the field" if by_score else "skill (mu)"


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
        axes.text(1.025, height, _label(name), transform=margin, va="center", color="#5b6470")
    axes.set_ylim(low, high)


@mpl.rc_context(_STYLE)
def rating_curves(
    leaderboard: Sequence[LeaderboardRow],
    entrants: Mapping[str, Entrant],
    order: Mapping[str, FieldScore] | None = None,
    save_as: Path | None = None,
) -> str | None:
    """Each learner's rating, or its score in `order`, against training steps, with the bots as level lines."""
    levels, careers, is_main = levels_of(leaderboard, order), {}, {}
    bots = {name: level.value for name, level in levels.items() if name in entrants and not entrants[name].checkpoint}
    for key, career in learning_curves(entrants, levels).items():
        if points := [(entrant.age[0], *level) for entrant, level in career if level]:
            careers[key], is_main[key] = points, any(each.checkpoint and each.checkpoint.is_main for each, _ in career)
    if not careers:
        return None
    runs = sorted({run for run, _ in careers})
    figure = Figure(figsize=(9, 4.4))
    axes = figure.subplots()
    in_order = sorted(careers, key=lambda career: (career[0], not is_main[career], career[1]))
    for number, (run, player) in enumerate(in_order):
        steps, mu, sigma = np.array(careers[run, player]).T
        colour = LINE_COLOURS[(runs.index(run) if len(runs) > 1 else number) % len(LINE_COLOURS)]
        label = _label(f"{run}: {player}" if len(runs) > 1 else player)
        if is_main[run, player]:
            axes.plot(steps, mu, "o-" if player == "main" else "s--", color=colour, markersize=3, label=label)
            axes.fill_between(steps, mu - 2 * sigma, mu + 2 * sigma, color=colour, alpha=0.15, linewidth=0)
        else:  # An exploiter starts again after a snapshot, so no line joins its points.
            marker = "^" if player.startswith("league") else "x"
            axes.errorbar(steps, mu, 2 * sigma, fmt=marker, color=colour, markersize=5, elinewidth=0.6, label=label)
    label_levels(axes, bots)
    axes.set(xlabel="training steps", ylabel=_level_name(bool(order)))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if len(careers) <= MAX_LEGEND_ENTRIES:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=2 if len(runs) > 1 else 5, frameon=False)
    return _svg(figure, save_as)


@mpl.rc_context(_STYLE)
def experiment_curves(experiments: Experiments, bots: Mapping[str, float], by_score: bool, save_as: Path | None) -> str:
    """Each experiment's mean over its seeds with a 95% band, and beside that, where each seed ended."""
    figure = Figure(figsize=(9, 4.4))
    finals, axes = figure.subplots(1, 2, sharey=True, width_ratios=(1, 4), gridspec_kw={"wspace": 0.06})
    for number, row in enumerate(experiments.rows):
        curve, colour = experiments.curve(row.experiment), LINE_COLOURS[number % len(LINE_COLOURS)]
        label = _label(f"{row.experiment} ({row.seeds} seed{'s' * (row.seeds > 1)})")
        dashes = ("-", "--", "-.")[number // len(LINE_COLOURS) % 3]
        axes.plot(curve.steps, curve.mean, dashes, color=colour, marker="o", markevery=[-1], markersize=4, label=label)
        finals.plot([number] * row.seeds, experiments.finals(row.experiment), "o", color=colour, alpha=0.6)
        finals.plot(number, row.mean, "_", color=colour, markersize=16)
        if row.seeds > 2:  # The interval of two seeds is thirteen standard errors wide, and would flatten the rest.
            axes.fill_between(curve.steps, curve.low, curve.high, color=colour, alpha=0.15, linewidth=0)
    label_levels(axes, bots)
    finals.set(xlabel="final models", xticks=[], xlim=(-0.7, len(experiments.rows) - 0.3), ylabel=_level_name(by_score))
    axes.set_xlabel("training steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(loc="upper center", bbox_to_anchor=(0.4, -0.14), ncols=3, frameon=False)
    return _svg(figure, save_as)


@mpl.rc_context(_STYLE)
def leaderboard_bars(
    bars: Mapping[str, Sequence[float]], bots: Sequence[str], by_score: bool, save_as: Path | None
) -> str:
    """`bars` has each player's level and its interval, best first."""
    figure = Figure(figsize=(6, 0.8 + 0.2 * len(bars)))
    axes = figure.subplots()
    (level, low, high), places = np.array(list(bars.values())).T, np.arange(len(bars))
    colours = ["#5b6470" if name in bots else LINE_COLOURS[0] for name in bars]
    axes.hlines(places, low, high, colours)
    axes.scatter(level, places, 16, colours)
    axes.set_yticks(places, list(map(_label, bars)))
    axes.set(xlabel=_level_name(by_score), ylim=(len(bars) - 0.4, -0.6))
    axes.grid(axis="x", color="#e3e6ea")
    axes.set_axisbelow(True)
    return _svg(figure, save_as)


@mpl.rc_context(_STYLE)
def payoff_image(
    players: Sequence[str], tally: Tally, bots: Sequence[str], by_score: bool = False, save_as: Path | None = None
) -> str:
    """Who beats whom, as a heat map. In a very large field, neighbours share a cell."""
    size = min(len(players), 150)
    cell = {name: rank * size // len(players) for rank, name in enumerate(players)}
    points, games = np.zeros((size, size)), np.zeros((size, size))
    scored = ((a, b, count, total, -total) for (a, b), (count, total, _) in tally.score_sums.items())
    played = ((a, b, won + drawn + lost, won + drawn / 2, lost + drawn / 2) for a, b, won, drawn, lost in tally.pairs())
    for player, opponent, count, own, others in scored if by_score else played:
        if player in cell and opponent in cell:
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
    if is_small := size <= MAX_NAMED_PLAYERS:
        numbers, text = range(1, size + 1), dict[str, Any](fontsize=min(10, 300 / size))
        axes.set_yticks(numbers, [f"{_label(name)}  {n}" for n, name in enumerate(players, start=1)], **text)
        axes.set_xticks(numbers, list(map(str, numbers)), fontsize=min(10, 220 / size))
        axes.set_xlabel("opponent")
    else:
        for height, (_, bot) in zip(_spread([rank for rank, _ in ranks], len(players) / 36), ranks, strict=True):
            axes.text(1, height, _label(bot), transform=axes.get_yaxis_transform(), va="center", color="#5b6470")
        axes.set(xlabel="opponent's rank", ylabel="player's rank")
    style, label = (None, "the player's mean score") if by_score else (PercentFormatter(1), "the player's score")
    figure.colorbar(image, format=style, shrink=0.6, pad=0.04 if is_small else 0.16, label=label)
    return _svg(figure, save_as)
