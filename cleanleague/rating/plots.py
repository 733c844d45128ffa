"""The report's plots. Each is given as SVG text, and written to `save_as` as PDF and PNG."""

import io
import re
from collections.abc import Collection, Mapping, Sequence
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

from cleanleague.rating.attacks import GOAL
from cleanleague.rating.entrants import Entrant
from cleanleague.rating.experiments import Experiments
from cleanleague.rating.leaderboard import Level, learning_curves
from cleanleague.rating.tally import Tally
from cleanleague.storage.checkpoints import MAIN
from cleanleague.util.errors import printable
from cleanleague.util.files import write_atomically

# Orange to blue stays readable with any common kind of colour blindness.
SCORE_COLOURS = LinearSegmentedColormap.from_list("score", ["#e08a3c", "#f7f5f0", "#4a98d0"])
LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#8c6d31")
MAX_LINES, MAX_LINES_WITH_BANDS, MAX_NAMED_PLAYERS = 24, 6, 40
CURVES_SIZE = (4.3, 3.8)  # In inches. So small a figure stays legible on a phone, and in one column of a paper.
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


def _svg(figure: Any, save_as: Path) -> str:
    box = figure.get_tightbbox().padded(0.1)  # Once, since it takes as long as drawing.
    for kind, metadata in FILE_KINDS.items():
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
    for height, name in zip(_spread([levels[name] for name in names], (high - low) / 19), names, strict=True):
        # Crowded names are pushed off their levels, so a stroke joins each to its own.
        margin = axes.get_yaxis_transform()
        axes.plot([1, 1.025], [levels[name], height], transform=margin, color="#8a919a", linewidth=0.7, clip_on=False)
        axes.text(1.025, height, _label(name), transform=margin, va="center", color="#5b6470")
    axes.set_ylim(low, high)


def _line_style(number: int) -> dict[str, Any]:
    """Any two of the first 24 differ in at least two of colour, dashes and marker."""
    dashes, marker = ("-", "--", ":")[number % 3], "os^DvPX<>*"[number % 10]
    return {"color": LINE_COLOURS[number % len(LINE_COLOURS)], "linestyle": dashes, "marker": marker, "markersize": 4}


def _finish_curves(axes: Axes, bots: Mapping[str, float], left: float = 0) -> None:
    label_levels(axes, bots)
    axes.set_xlabel("training steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    columns = max(1, 36 // max(map(len, axes.get_legend_handles_labels()[1])))
    axes.legend(loc="upper left", bbox_to_anchor=(left - 0.12, -0.15), ncols=min(3, columns), frameon=False)


@mpl.rc_context(_STYLE)
def rating_curves(levels: Mapping[str, Level], entrants: Mapping[str, Entrant], axis: str, save_as: Path) -> str | None:
    """Each learner's level against training steps, with the bots as level lines."""
    bots = {name: level.value for name, level in levels.items() if name in entrants and not entrants[name].checkpoint}
    careers = [
        (run, not any(each.checkpoint and each.checkpoint.is_main for each, _ in career), player, points)
        for (run, player), career in learning_curves(entrants, levels).items()
        if (points := [(entrant.age[0], *level) for entrant, level in career if level])
    ]
    if not careers:
        return None
    axes = Figure(figsize=CURVES_SIZE).subplots()
    shown = sorted(careers, key=lambda career: (career[1], career[0], career[2]))
    if len(shown) > MAX_LINES_WITH_BANDS:
        shown = [career for career in shown if not career[1]][:MAX_LINES] or shown[:MAX_LINES]
    if len(shown) < len(careers):
        axes.set_title(f"{len(shown)} of the {len(careers)} learners, main agents first", loc="left", size="medium")
    for number, (run, is_exploiter, player, points) in enumerate(shown):
        (steps, level, error), style = np.array(points).T, _line_style(number)
        label = player if len({career[0] for career in careers}) == 1 else run if player == MAIN else f"{run}: {player}"
        if is_exploiter or len(steps) == 1:  # An exploiter starts again after a snapshot, so no line joins its points.
            style["linestyle"] = ""
            axes.errorbar(steps, level, 2 * error, **style, elinewidth=0.6, label=_label(label))
            continue
        axes.plot(steps, level, **style, linewidth=1.2, label=_label(label))
        if len(shown) <= MAX_LINES_WITH_BANDS:
            axes.fill_between(steps, level - 2 * error, level + 2 * error, color=style["color"], alpha=0.15, lw=0)
    axes.set_ylabel(axis)
    _finish_curves(axes, bots)
    return _svg(axes.figure, save_as)


@mpl.rc_context(_STYLE)
def experiment_curves(experiments: Experiments, bots: Mapping[str, float], axis: str, save_as: Path) -> str:
    """Each experiment's mean over its seeds with a 95% band, and beside that, where each seed ended."""
    figure = Figure(figsize=CURVES_SIZE)
    finals, axes = figure.subplots(1, 2, sharey=True, width_ratios=(1, 4), gridspec_kw={"wspace": 0.08})
    for number, row in enumerate(experiments.rows):
        curve, style = experiments.curve(row.experiment), _line_style(number)
        axes.plot(*curve[:2], **style, label=_label(f"{row.experiment} ({row.seeds} seed{'s' * (row.seeds > 1)})"))
        finals.plot([number] * row.seeds, experiments.finals(row.experiment), **style | {"linestyle": ""}, alpha=0.6)
        finals.plot(number, row.mean, "_", color=style["color"], markersize=14)
        if row.seeds > 2:  # The interval of two seeds is thirteen standard errors wide, and would flatten the rest.
            axes.fill_between(curve.steps, curve.low, curve.high, color=style["color"], alpha=0.15, linewidth=0)
    finals.set(xlabel="final\nmodels", xticks=[], xlim=(-0.7, len(experiments.rows) - 0.3), ylabel=axis)
    _finish_curves(axes, bots, left=-0.3)
    return _svg(figure, save_as)


@mpl.rc_context(_STYLE)
def attack_curves(attacks: Mapping[str, Sequence[Sequence[Any]]], save_as: Path) -> str:
    """A line for each attacker, in its target's colour."""
    axes = Figure(figsize=CURVES_SIZE).subplots()
    for number, (name, own) in enumerate(list(attacks.items())[:MAX_LINES]):
        style: dict[str, Any] = _line_style(number) | {"marker": "", "linewidth": 1}
        for index, (*_, curve) in enumerate(own):
            axes.plot(*np.reshape(curve, (-1, 2)).T, **style, label=None if index else _label(name))
    axes.set(ylabel="the attacker's score", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _finish_curves(axes, {f"{GOAL:.0%}": GOAL})
    return _svg(axes.figure, save_as)


@mpl.rc_context(_STYLE)
def leaderboard_bars(bars: Mapping[str, Sequence[float]], grey: Collection[str], axis: str, save_as: Path) -> str:
    """`bars` has each row's label, with its level and interval."""
    axes = Figure(figsize=(3.4, 0.4 + 0.22 * len(bars))).subplots()
    (level, low, high), places = np.array(list(bars.values())).T, np.arange(len(bars))
    colours = ["#5b6470" if name in grey else LINE_COLOURS[0] for name in bars]
    axes.hlines(places, low, high, colours)
    axes.scatter(level, places, 16, colours)
    axes.set_yticks(places, list(map(_label, bars)))
    axes.set(xlabel=axis, ylim=(len(bars) - 0.4, -0.6), axisbelow=True)
    axes.grid(axis="x", color="#e3e6ea")
    return _svg(axes.figure, save_as)


@mpl.rc_context(_STYLE)
def payoff_image(players: Mapping[str, str], tally: Tally, bots: Sequence[str], unit: str, save_as: Path) -> str:
    """Who beats whom among `players`, each with its rank. A `unit` means by score. Neighbours may share a cell."""
    size = min(len(players), 150)
    cell = {name: rank * size // len(players) for rank, name in enumerate(players)}
    points, games = np.zeros((size, size)), np.zeros((size, size))
    scored = ((a, b, count, total, -total) for (a, b), (count, total, _) in tally.score_sums.items())
    played = ((a, b, won + drawn + lost, won + drawn / 2, lost + drawn / 2) for a, b, won, drawn, lost in tally.pairs())
    for player, opponent, count, own, others in scored if unit else played:
        if player in cell and opponent in cell:
            for row, column, total in ((cell[player], cell[opponent], own), (cell[opponent], cell[player], others)):
                points[row, column] += total
                games[row, column] += count
    side = max(3.4, 0.2 * size) if size <= MAX_NAMED_PLAYERS else 4.2
    figure = Figure(figsize=(side, 1.25 * side))
    axes = figure.subplots()
    edge = len(players) + 0.5
    scores = np.ma.masked_array(points / np.maximum(games, 1), games == 0)
    colours = SCORE_COLOURS.with_extremes(bad="#d9dde2")
    high = colour_limit(scores.compressed()) if unit else 1
    low, extent = -high * bool(unit), (0.5, edge, edge, 0.5)
    image = axes.imshow(scores, colours, vmin=low, vmax=high, interpolation="none", extent=extent)
    numbers, ranks = np.arange(1, len(players) + 1), list(players.values())
    if size <= MAX_NAMED_PLAYERS:
        axes.set_yticks(numbers, [f"{_label(name)}  {rank}" for name, rank in players.items()], fontsize=9)
        axes.set_xticks(numbers, ranks, fontsize=9, rotation=90 * (size > 9))
    else:
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks(numbers[:: len(ranks) // 6], ranks[:: len(ranks) // 6])
        rows = [(number, name) for number, name in enumerate(players, start=1) if name in bots]
        for height, (_, bot) in zip(_spread([row for row, _ in rows], len(players) / 22), rows, strict=True):
            axes.text(1, height, _label(bot), transform=axes.get_yaxis_transform(), va="center", color="#5b6470")
        axes.set_ylabel("player's rank")
    axes.set_xlabel("opponent's rank")
    style, label = (None, f"the player's {unit}") if unit else (PercentFormatter(1), "the player's score")
    figure.colorbar(image, format=style, location="top", fraction=0.04, pad=0.03, label=label)
    return _svg(figure, save_as)
