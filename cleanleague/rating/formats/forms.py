"""What the header of a table of results says about its rows."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cleanleague.storage.tables import bare
from cleanleague.util.errors import require

Pair = tuple[str, str]
RESULTS, WINNERS = ("result", "outcome"), ("winner_name", "winner_seat", "winner")
COLOURS, REPEATS = ("color", "colour", "side"), ("count", "games", "num_games", "weight")
GAME_IDS = ("game_id", "match_id")
_WINS, _SCORES = ("wins", "win", "won", "winner"), ("score", "goals", "points")
_DRAWS = ("draws", "draw", "drawn", "ties", "tie", "tied", "winner_tie", "d")
_OWN_TOTALS = (("wins", "losses"), ("win", "loss"), ("won", "lost"), ("w", "l"))
_OTHER_SCORES = (("fthg", "ftag"),)  # football-data.co.uk's full-time goals.
_SPELLINGS = ("model_{}", "{}", "player_{}", "agent_{}", "bot_{}", "{}_name", "{}_player", "team_{}", "{}_team")


def _spellings(first: str, second: str) -> list[Pair]:
    return [(each.format(first), each.format(second)) for each in _SPELLINGS]


def _named_after(sides: Iterable[Pair], units: Iterable[str]) -> list[Pair]:
    patterns = [each for unit in units for each in (f"{{}}_{unit}", f"{unit}_{{}}")]
    return [(each.format(first), each.format(second)) for first, second in sides for each in patterns]


# Each entry holds the ways to write the same two sides. Of a header that has several, the first counts.
_SIDES = {
    "subject": [*_spellings("player", "opponent"), ("challenger", "defender"), ("agent", "opponent")],
    "winner": [("winner", "loser")],
    "letters": _spellings("a", "b"),
    "numbers": [*_spellings("1", "2"), ("p1", "p2")],
    "screen": _spellings("left", "right"),
    "venue": [("home_team", "away_team"), *_spellings("home", "away"), ("h", "a")],
    "colours": _spellings("white", "black"),
}
_PAIRS = [pair for sides in _SIDES.values() for pair in (*sides, *_named_after(sides, _WINS + _SCORES))]
_COLUMNS = itertools.chain(*_PAIRS, *_OWN_TOTALS, *_OTHER_SCORES, RESULTS, WINNERS, _DRAWS, REPEATS, GAME_IDS)
COLUMNS = {bare(column): column for column in (*_COLUMNS, "payoff", "mirrored")}


class Form(NamedTuple):
    """Which columns hold what. A row is a pair's totals, or else one game with a verdict, scores or both."""

    kind: str  # A key of _SIDES. "win" plainly speaks of the first player only if this is "subject".
    players: Sequence[str]
    totals: Sequence[str] = ()  # The first player's wins, its losses, and the draws if there is such a column.
    verdict: str = ""
    scores: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        return [*self.players, *(self.totals or ([self.verdict] if self.verdict else self.scores))]

    @property
    def is_vote(self) -> bool:
        return "winner_tie" in self.totals

    @property
    def side_words(self) -> dict[str, int]:
        return {bare(word): sign for pair in _SIDES[self.kind] for word, sign in zip(pair, (1, -1), strict=True)}


def _forms(header: Collection[str]) -> Iterator[Form]:
    def present(choices: Iterable[Sequence[str]]) -> list[Sequence[str]]:
        return [columns for columns in choices if all(column in header for column in columns)]

    draws = [column for column in _DRAWS if column in header][:1]
    for kind, sides in _SIDES.items():
        own = {"subject": [("payoff",)], "venue": _OTHER_SCORES}.get(kind, ())
        for players in present(sides):
            scores = present([*own, *_named_after(sides, _SCORES)])
            if kind == "winner":
                yield Form(kind, players, (), "loser", *scores[:1])
                continue
            for totals in present([*(_OWN_TOTALS if kind == "subject" else ()), *_named_after(sides, _WINS)]):
                yield Form(kind, players, (*totals, *draws))
            verdicts = RESULTS + WINNERS if kind == "subject" else WINNERS + RESULTS
            yield from (Form(kind, players, (), verdict, *scores[:1]) for verdict in verdicts if verdict in header)
            yield from (Form(kind, players, scores=columns) for columns in scores)


def form_of(header: Collection[str], renames: Mapping[str, str]) -> Form | None:
    """Of the forms that fit, the first with the most columns that the user named."""
    return max(_forms(set(header)), key=lambda form: sum(map(bool, map(renames.get, form.columns))), default=None)


def our_names(cells: Sequence[str], renames: Mapping[str, str]) -> list[str]:
    """A header in our spelling. A column whose name the user gave to another, or to nothing, is ignored."""
    ours_for = {bare(theirs): ours for ours, theirs in renames.items() if theirs}
    names = [ours_for.get(bare(cell)) for cell in cells]
    taken = {bare(ours) for ours, theirs in renames.items() if not theirs or ours in names}
    return [
        name or ("(ignored)" if bare(cell) in taken else COLUMNS.get(bare(cell), cell.lower()))
        for name, cell in zip(names, cells, strict=True)
    ]


def parse_renames(words: Sequence[str]) -> dict[str, str]:
    """The words of --results-columns, as the file's column for each of ours."""
    renames: dict[str, str] = {}
    for word in words:
        ours, equals, theirs = (part.strip() for part in word.partition("="))
        require(equals, f"--results-columns takes words such as player=my_column, not {word!r}.")
        require(
            bare(ours) in COLUMNS or not theirs,
            f"In --results-columns, {ours!r} is no column of a known form. Yours goes after the = sign.",
        )
        ours = COLUMNS.get(bare(ours), ours.lower())
        require(ours not in renames, f"--results-columns gives {ours} twice. Keep one.")
        require(not theirs or theirs not in renames.values(), f"--results-columns uses {theirs} twice. Keep one.")
        renames[ours] = theirs
    return renames
