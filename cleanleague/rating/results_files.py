"""Results and ratings that were made elsewhere."""

import operator
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cleanleague.games.interface import Game
from cleanleague.rating.fit import Rating
from cleanleague.storage.tables import Row, read_table, usual_spelling
from cleanleague.util.errors import UserError, did_you_mean, require, warn
from cleanleague.util.limits import MAX_PLAYERS

_PAIRS = (("player", "opponent"), ("challenger", "defender"))
_COUNTS = {"wins": 1, "draws": 0, "losses": -1}
_RESULT_FORMS = [
    *((*pair, *_COUNTS) for pair in _PAIRS),
    *((*pair, column) for column in ("result", "outcome", "winner") for pair in _PAIRS),
    ("winner", "loser"),
]
_WORDS = {"win": 1, "won": 1, "w": 1, "1-0": 1, "loss": -1, "lost": -1, "lose": -1, "l": -1, "0-1": -1}
_WORDS |= {"draw": 0, "drawn": 0, "tie": 0, "d": 0, "1/2-1/2": 0}
_REPEATS = ("count", "games", "num_games")
_TELLING = (*_REPEATS, "winner", "score")  # Columns that can belie a row's result.
_DRAWN = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


def _outcome_of_zero(rows: list[Row], column: str) -> int | None:
    """A 0 is a loss among 1, 0.5 and 0, but a draw among 1, 0 and -1. None if the file does not tell."""
    numeric = (row for row in rows if row.cells[column][-1:].isdigit() and row.cells[column] not in _WORDS)
    values = {row.number(column) for row in numeric}
    return None if (0.5 in values) == (-1 in values) else -1 if 0.5 in values else 0


def _outcome(row: Row, column: str, zero: int | None) -> int:
    text = row.cells[column]
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    outcome = {1.0: 1, 0.5: 0, -1.0: -1, 0.0: zero}.get(row.number(column)) if text[-1:].isdigit() else None
    if outcome is None:
        doubt = ", which could be a loss or a draw" if text[-1:].isdigit() and row.number(column) == 0 else ""
        raise row.error(f"{column} is {text!r}{doubt}. Write win, draw or loss, for the first player.")
    return outcome


def _named_winner(row: Row, player: str, opponent: str) -> int:
    winner = row.cells["winner"] and row.name("winner")
    if winner in (player, opponent):
        return 1 if winner == player else -1
    if _WORDS.get(winner.lower()) != 0:
        raise row.error(f"winner is {winner!r}. Write {player!r}, {opponent!r} or draw.")
    return 0


def _may_mark_a_draw(column: str) -> bool:
    return "draw" in column or column in ("result", "outcome", "tie", "tied", "is_tie")


def _is_marked_drawn(row: Row) -> bool:
    """Beside a winner and a loser, any column that could say otherwise must be understood."""
    drawn = _WORDS.get(row.cells.get("score", "").lower()) == 0
    for column, text in row.cells.items():
        if _may_mark_a_draw(column):
            meanings = {"": False, **{word: not outcome for word, outcome in _WORDS.items() if outcome >= 0}}
            meanings |= {} if column in ("result", "outcome") else _DRAWN
            if text.lower() not in meanings:
                raise row.error(f"{column} is {text!r}. Write draw for a draw, and otherwise win or nothing.")
            drawn |= meanings[text.lower()]
    return drawn


def _warn_if_mirrored(path: Path, rows: list[Row], form: Sequence[str]) -> None:
    records = {(row.name(form[0]), row.name(form[1]), *map(row.count, _COUNTS)) for row in rows}
    if all((b, a, losses, draws, wins) in records for a, b, wins, draws, losses in records):
        warn(f"In {path} each row has a mirror image. If those are the same games, they count twice: keep one of each.")


def _warn_of_look_alikes(known: Iterable[str], names: Iterable[tuple[str, str]]) -> None:
    """Each name comes with its source. Two that differ only in case or width may well be one player."""

    def look(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().rstrip(".")

    first_seen = {look(name): name for name in known}
    for name, source in names:
        if (other := first_seen.setdefault(look(name), name)) != name:
            warn(f"{source}: {name!r} and {other!r} count as two players. If they are one, spell them alike.")
            return


def _distinct(rows: Iterator[Row], form: Sequence[str]) -> tuple[list[Row], list[int]]:
    """The first of each set of rows that say the same, and the set's size. A log may have millions of rows."""
    firsts: dict[tuple[str, ...], Row] = {}
    repeats, names = Counter[tuple[str, ...]](), set[str]()
    for row in rows:
        if not firsts:
            meaning_of = operator.itemgetter(
                *form, *(each for each in row.cells if _may_mark_a_draw(each) or each in _TELLING)
            )
        repeats[meaning := meaning_of(row.cells)] += 1
        if firsts.setdefault(meaning, row) is row:
            names.update(meaning[:2])
            if len(names) > MAX_PLAYERS:
                raise row.error(f"there are more than {MAX_PLAYERS:,} players. Split the file.")
    return list(firsts.values()), list(repeats.values())


def read_results(path: Path, known: Iterable[str] = ()) -> Iterator[tuple[str, str, int, int]]:
    """Player, opponent, outcome and count. Every row counts, however alike two are. `known` are other players."""
    form, lazy_rows = read_table(path, _RESULT_FORMS)
    rows, repeats = _distinct(lazy_rows, form)
    require(rows, f"{path} has a header but no results. Add a row for each pair or each game.")
    zero = _outcome_of_zero(rows, form[2]) if form[-1] in ("result", "outcome") else None
    if form[-1] == "losses":
        _warn_if_mirrored(path, rows, form)
    spellings = ((row.name(column), f"{path}, line {row.line}") for row in rows for column in form[:2])
    _warn_of_look_alikes(known, spellings)
    for row, times in zip(rows, repeats, strict=True):
        player, opponent = row.name(form[0]), row.name(form[1])
        if player == opponent:
            raise row.error(f"{player!r} plays itself, which says nothing of its strength. Delete the row.")
        for column in () if form[-1] == "losses" else _REPEATS:
            if row.cells.get(column, "") not in ("", "1"):
                raise row.error(f"{column} is {row.cells[column]!r}, but a row is one game. Use wins,draws,losses.")
        match form[-1]:
            case "losses":
                yield from ((player, opponent, sign, times * row.count(column)) for column, sign in _COUNTS.items())
            case "result" | "outcome":
                outcome, winner = _outcome(row, form[-1], zero), usual_spelling(row.cells.get("winner", ""))
                if {player: 1, opponent: -1}.get(winner, outcome) != outcome:
                    raise row.error(f"{form[-1]} and winner disagree. Give the {form[-1]} for {player!r}.")
                yield player, opponent, outcome, times
            case "winner":
                yield player, opponent, _named_winner(row, player, opponent), times
            case _:
                yield player, opponent, int(not _is_marked_drawn(row)), times


def read_anchors(source: str, games: Iterable[Game] = ()) -> dict[str, Rating]:
    """One of these games' published tables by name, or any file with name, mu and sigma, such as a leaderboard."""
    published = {name: table for game in games for name, table in game.published_anchors.items()}
    if source in published:
        return {bot: Rating(*rating) for bot, rating in published[source].items()}
    path = Path(source).expanduser()
    if not path.exists() and (hint := did_you_mean(source, published)):
        raise UserError(f"There is no file at {source}.{hint}")
    anchors: dict[str, Rating] = {}
    for row in read_table(path, [("name", "mu", "sigma")])[1]:
        name, rating = row.name("name"), Rating(row.number("mu"), row.number("sigma"))
        if anchors.setdefault(name, rating) != rating:
            raise row.error(f"{name!r} already has another rating. Keep one row for it.")
        if not (abs(rating.mu) <= 500 and 0 <= rating.sigma <= 100):
            raise row.error("mu must lie within 500 of zero, and sigma from 0 to 100. Use TrueSkill's usual scale.")
    require(anchors, f"{path} has a header but no ratings. Add a row for each anchor.")
    return anchors
