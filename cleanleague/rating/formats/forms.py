"""The headers of the tables of results that can be read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cleanleague.util.errors import did_you_mean, require


class Pair(NamedTuple):
    """Two columns that name the players."""

    columns: tuple[str, str]
    sides: tuple[tuple[str, str], ...] = ()  # Shorter words for the same two.
    more_scores: tuple[tuple[str, str], ...] = ()
    has_subject: bool = False  # Whether "win" plainly speaks of the first.

    @property
    def side_words(self) -> dict[str, int]:
        return {word: sign for words in (self.columns, *self.sides) for word, sign in zip(words, (1, -1), strict=True)}

    @property
    def score_columns(self) -> list[tuple[str, str]]:
        patterns = [each for unit in ("score", "goals", "points") for each in (f"{{}}_{unit}", f"{unit}_{{}}")]
        named = [(each.format(a), each.format(b)) for a, b in (*self.sides[:1], self.columns) for each in patterns]
        return [*named, *self.more_scores]


_HOME_SIDES, _FULL_TIME_GOALS = (("home", "away"), ("h", "a")), (("fthg", "ftag"),)
PAIRS = (
    Pair(("player", "opponent"), has_subject=True),
    Pair(("challenger", "defender"), has_subject=True),
    Pair(("model_a", "model_b"), (("a", "b"),)),
    Pair(("left", "right")),
    Pair(("home_team", "away_team"), _HOME_SIDES, _FULL_TIME_GOALS),
    Pair(("home", "away"), _HOME_SIDES, _FULL_TIME_GOALS),
    Pair(("white", "black")),
)
WINNER_AND_LOSER = Pair(("winner", "loser"))
TOTALS, GAME_COUNTS = ("wins", "draws", "losses"), ("win", "draw", "loss")
VOTES = ("winner_model_a", "winner_tie", "winner_model_b")
RESULT_COLUMNS, WINNER_COLUMNS = ("result", "outcome"), ("winner_name", "winner_seat", "winner")
COLOUR_COLUMNS = ("color", "colour", "side")
REPEAT_COLUMNS = ("count", "games", "num_games", "weight")


def _forms(pairs: Sequence[Pair], endings: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    return [(*pair.columns, *ending) for ending in endings for pair in pairs]


# A header that fits several forms takes the first.
FORMS = [
    *_forms(PAIRS[:2], [TOTALS, *([column] for column in (*RESULT_COLUMNS, *WINNER_COLUMNS))]),
    WINNER_AND_LOSER.columns,
    *_forms(PAIRS[:2], [GAME_COUNTS]),
    ("model_a", "model_b", *VOTES),
    *_forms(PAIRS[2:], [[column] for column in (*WINNER_COLUMNS, *RESULT_COLUMNS)]),
    *((*pair.columns, *scores) for pair in PAIRS for scores in pair.score_columns),
    *_forms(PAIRS[:2], [["payoff"]]),
]
_SCORES_BESIDE_WINNERS = [column for scores in WINNER_AND_LOSER.score_columns for column in scores]
COLUMNS = list(dict.fromkeys([*(name for form in FORMS for name in form), *_SCORES_BESIDE_WINNERS, *REPEAT_COLUMNS]))


def forms_for(renames: Mapping[str, str]) -> list[tuple[str, ...]]:
    """The forms that hold most of the user's own columns come first. `draws=` says that there are no draws."""
    forms = [*FORMS, *(_forms(PAIRS[:2], [["wins", "losses"]]) if renames.get("draws") == "" else ())]
    return sorted(forms, key=lambda form: -sum(bool(renames.get(column)) for column in form))


def parse_renames(words: Sequence[str]) -> dict[str, str]:
    """The words of --results-columns, as the file's column for each of ours."""
    renames: dict[str, str] = {}
    for word in words:
        ours, equals, theirs = (part.strip() for part in word.partition("="))
        ours = ours.lower()
        require(equals, f"--results-columns takes words such as player=my_column, not {word!r}.")
        is_reversed = theirs.lower() in COLUMNS
        hint = f" Did you mean {theirs.lower()}={ours}?" if is_reversed else did_you_mean(ours, COLUMNS)
        require(
            ours in COLUMNS or not theirs,
            f"In --results-columns, {ours!r} is no column of a known form. Yours goes after the = sign.{hint}",
        )
        require(ours not in renames, f"--results-columns gives {ours} twice. Keep one.")
        require(not theirs or theirs not in renames.values(), f"--results-columns uses {theirs} twice. Keep one.")
        renames[ours] = theirs
    return renames
