"""What a column of results or of winners says. The whole column decides, since one cell can mean two things."""

import re
from collections.abc import Mapping, Sequence

from cleanleague.rating.formats.forms import COLOUR_COLUMNS, RESULT_COLUMNS, Pair
from cleanleague.storage.tables import Row

CHESS_RESULTS = {"1-0": 1, "0-1": -1, "1/2-1/2": 0, "½-½": 0, "0.5-0.5": 0}
_DRAWS = dict.fromkeys(("draw", "drawn", "tie", "tied", "d", "tie_(bothbad)", "both_bad", "bothbad"), 0)
_DRAWS |= {word: 0 for word, outcome in CHESS_RESULTS.items() if not outcome}
_WORDS = {"win": 1, "won": 1, "w": 1, "loss": -1, "lost": -1, "lose": -1, "l": -1} | CHESS_RESULTS | _DRAWS
_DRAWN = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
_SEATS_FROM_0, _SEATS_FROM_1 = {"0": 1, "1": -1, "-1": 0}, {"1": 1, "2": -1}


def _word(text: str) -> str:
    """A spreadsheet may have given a whole number decimals."""
    return re.sub(r"^(-?\d)[.,]0+$", r"\1", "_".join(text.lower().replace("\N{MINUS SIGN}", "-").split()))


def read_result_column(rows: Sequence[Row], column: str, pair: Pair) -> list[int]:
    words = (_WORDS if pair.has_subject else CHESS_RESULTS | _DRAWS) | pair.side_words
    if pair.columns == ("white", "black"):
        words = words | {"1/2": 0}
    texts = [_word(row.cells[column]) for row in rows]
    numbers = {
        text: row.number(column)
        for row, text in zip(rows, texts, strict=True)
        if pair.has_subject and text[-1:].isdigit() and text not in words
    }
    # A 0 is a loss among 1, 0.5 and 0, but a draw among 1, 0 and -1.
    has_half, has_minus = 0.5 in numbers.values(), -1 in numbers.values()
    by_number = {1.0: 1, 0.5: 0, -1.0: -1} | ({} if has_half == has_minus else {0.0: -1 if has_half else 0})
    words = words | {text: by_number[number] for text, number in numbers.items() if number in by_number}
    for row, text in zip(rows, texts, strict=True):
        if text not in words:
            first, second = pair.columns
            doubt = ", which could be a loss or a draw" if numbers.get(text) == 0 else ""
            fix = "Write win, draw or loss, for the first player."
            if not pair.has_subject:
                fix = (
                    f"Write {first}, {second} or draw. If it is the result of {first}, "
                    f"add --results-columns player={first} opponent={second}."
                )
            raise row.error(f"{column} is {row.cells[column]!r}{doubt}. {fix}")
    for row, text in zip(rows, texts, strict=True):
        if text in pair.side_words and named_winner(row, column, pair) not in (None, words[text]):
            raise row.error(
                f"{column} is {row.cells[column]!r}, which could be a player's name or a side. "
                f"If it is a name, add --results-columns winner_name={column}. Or rename the players."
            )
        colour = next((each for each in COLOUR_COLUMNS if row.cells.get(each, "").lower() in ("black", "b")), None)
        if colour and pair.has_subject and CHESS_RESULTS.get(text):
            raise row.error(
                f"{column} is {row.cells[column]!r} and {colour} is black, so the result could be White's or the "
                f"player's. Write win or loss. If it is the player's, add --results-columns {colour}="
            )
    return [words[text] for text in texts]


def named_winner(row: Row, column: str, pair: Pair) -> int | None:
    winner = row.cells[column] and row.name(column)
    return {row.name(pair.columns[0]): 1, row.name(pair.columns[1]): -1}.get(winner)


def read_winner_column(rows: Sequence[Row], column: str, pair: Pair) -> list[int]:
    """A winner is given by name or by side. Seat numbers are read only under the header `winner_seat`."""
    texts = [_word(row.cells[column]) for row in rows]

    def reading(words: Mapping[str, int]) -> list[int | None]:
        known = _DRAWS | dict(words)
        return [known.get(text) for text in texts]

    if column == "winner_seat":
        return _complete(rows, column, reading(_SEATS_FROM_0), "Write 0 or 1 for a seat, and -1 for a draw.")
    named = [named_winner(row, column, pair) for row in rows]
    draws_in_use = {text for text, outcome in zip(texts, named, strict=True) if outcome is None}
    for row, text, outcome in zip(rows, texts, named, strict=True):
        if outcome and text in _DRAWS and (text in draws_in_use or (len(text) > 1 and column == "winner")):
            raise row.error(f"{column} is {row.cells[column]!r}, which could be a player or a draw. Rename the player.")
    by_name = [outcome or _DRAWS.get(text) for text, outcome in zip(texts, named, strict=True)]
    if column == "winner_name":
        return _complete(rows, column, by_name, "Write one of the row's two players, or draw.")

    by_side, by_seat = reading(pair.side_words), [reading(_SEATS_FROM_0), reading(_SEATS_FROM_1)]
    seat_fix = "if it is a seat (0 or 1, and -1 for a draw), add --results-columns winner_seat=winner"
    if None not in by_name:
        for other in (by_side, *by_seat):
            if None not in other and any(other) and other != by_name:
                row = next(row for row, a, b in zip(rows, by_name, other, strict=True) if a != b)
                raise row.error(
                    f"winner is {row.cells[column]!r}, which is ambiguous: it could be a player's name or a seat. "
                    f"If it is a name, add --results-columns winner_name=winner; {seat_fix}. Or rename the players."
                )
    best = min(by_name, by_side, key=lambda outcomes: outcomes.count(None))
    fix = "Write the winner's name in every row, or else {} or {} in every row, and draw for a draw".format(
        *pair.columns
    )
    return _complete(rows, column, best, f"{fix}; {seat_fix}." if None not in by_seat[0] else f"{fix}.")


def _complete(rows: Sequence[Row], column: str, outcomes: Sequence[int | None], fix: str) -> list[int]:
    if None in outcomes:
        row = rows[outcomes.index(None)]
        raise row.error(f"{column} is {row.cells[column]!r}. {fix}")
    return [outcome for outcome in outcomes if outcome is not None]


def may_mark_a_draw(column: str) -> bool:
    return "draw" in column or column in (*RESULT_COLUMNS, "tie", "tied", "is_tie")


def is_flagged_drawn(row: Row) -> bool:
    return any(_DRAWN.get(row.cells.get(column, "").lower()) for column in ("draw", "is_draw", "tie", "is_tie"))


def is_marked_drawn(row: Row) -> bool:
    """Beside a winner and a loser, any column that could say otherwise must be understood."""
    drawn = _word(row.cells.get("score", "")) in _DRAWS
    for column, text in row.cells.items():
        if may_mark_a_draw(column):
            meanings = {"": False, **{word: not outcome for word, outcome in _WORDS.items() if outcome >= 0}}
            meanings |= {} if column in RESULT_COLUMNS else _DRAWN
            if _word(text) not in meanings:
                raise row.error(f"{column} is {text!r}. Write draw for a draw, and otherwise win or nothing.")
            drawn |= meanings[_word(text)]
    return drawn


def stated_outcome(row: Row, column: str, pair: Pair) -> int | None:
    """What a second column of results or winners says, if that is plain."""
    text = _word(row.cells[column])
    if column not in RESULT_COLUMNS and (outcome := named_winner(row, column, pair)):
        return outcome
    return (CHESS_RESULTS | _DRAWS | pair.side_words).get(text)
