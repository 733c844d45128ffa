"""What a column of results or of winners says. The whole column decides, since one cell can mean two things."""

import re
from collections.abc import Mapping, Sequence

from cleanleague.rating.formats.forms import COLOURS, RESULTS, Form
from cleanleague.storage.tables import Row

CHESS_RESULTS = {"1-0": 1, "0-1": -1, "1/2-1/2": 0, "1/2": 0, "½-½": 0, "0.5-0.5": 0}
_DRAWS = dict.fromkeys(("draw", "drawn", "tie", "tied", "d", "tie(bothbad)", "bothbad"), 0)
_DRAWS |= {word: 0 for word, outcome in CHESS_RESULTS.items() if not outcome}
_WORDS = {"win": 1, "won": 1, "w": 1, "loss": -1, "lost": -1, "lose": -1, "l": -1} | CHESS_RESULTS | _DRAWS
_DRAWN = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
_SEATS_FROM_0, _SEATS_FROM_1 = {"0": 1, "1": -1, "-1": 0}, {"1": 1, "2": -1}


def _word(text: str) -> str:
    """A spreadsheet may have given a whole number decimals."""
    return re.sub(r"^(-?\d)[.,]0+$", r"\1", re.sub(r"[\s_]", "", text.lower().replace("\N{MINUS SIGN}", "-")))


def _named_winner(row: Row, column: str, form: Form) -> int | None:
    winner = row.cells[column] and row.name(column)
    return {row.name(form.players[0]): 1, row.name(form.players[1]): -1}.get(winner)


def _own_results(rows: Sequence[Row], texts: Sequence[str], form: Form) -> list[int | None]:
    """A 0 is a loss among 1, 0.5 and 0, but a draw among 1, 0 and -1."""
    column, numbers = form.verdict, {}
    for row, text in zip(rows, texts, strict=True):
        if text[-1:].isdigit() and text not in _WORDS:
            numbers[text] = row.number(column)
        colour = next((each for each in COLOURS if row.cells.get(each, "").lower() in ("black", "b")), None)
        if colour and CHESS_RESULTS.get(text):
            raise row.error(
                f"{column} is {row.cells[column]!r} and {colour} is black, so the result could be White's or the "
                f"player's. Write win or loss. If it is the player's, add --results-columns {colour}="
            )
    has_half, has_minus = 0.5 in numbers.values(), -1 in numbers.values()
    by_number = {1.0: 1, 0.5: 0, -1.0: -1} | ({} if has_half == has_minus else {0.0: -1 if has_half else 0})
    words = _WORDS | form.side_words
    return [by_number.get(numbers[text]) if text in numbers else words.get(text) for text in texts]


def _read_verdicts(rows: Sequence[Row], form: Form) -> list[int]:
    """A winner is given by name or by side. Seats from 0 are read only under the header `winner_seat`."""
    column, (first, second) = form.verdict, form.players
    texts = [_word(row.cells[column]) for row in rows]

    def reading(words: Mapping[str, int]) -> list[int | None]:
        return [words.get(text, _DRAWS.get(text)) for text in texts]

    seat_fix = f"If it is a seat (0 or 1, and -1 for a draw), add --results-columns winner_seat={column}"
    if column == "winner_seat":
        found, fix = reading(_SEATS_FROM_0), "Write 0 or 1 for a seat, and -1 for a draw."
    elif column in RESULTS and form.kind == "subject":
        found = _own_results(rows, texts, form)
        fix = "Write win, draw or loss, for the first player. A 0 could be a loss or a draw."
    else:
        named = [_named_winner(row, column, form) for row in rows]
        draws = {text for text, outcome in zip(texts, named, strict=True) if outcome is None}
        for row, text, outcome in zip(rows, texts, named, strict=True):
            if outcome and text in _DRAWS and (text in draws or (len(text) > 1 and column != "winner_name")):
                raise row.error(f"{column} is {row.cells[column]!r}, which could be a player or a draw. Rename it.")
        found = [outcome or _DRAWS.get(text) for text, outcome in zip(texts, named, strict=True)]
        by_side = reading(form.side_words | CHESS_RESULTS)
        for other in () if column == "winner_name" else (by_side, reading(_SEATS_FROM_0), reading(_SEATS_FROM_1)):
            if None not in found + other and any(other) and other != found:
                row = next(row for row, a, b in zip(rows, found, other, strict=True) if a != b)
                raise row.error(
                    f"{column} is {row.cells[column]!r}, which is ambiguous: it could be a player's name or a side. "
                    f"If it is a name, add --results-columns winner_name={column}. {seat_fix}. Or rename the players."
                )
        if column != "winner_name" and by_side.count(None) < found.count(None):
            found = by_side
        fix = f"Write the winner's name in every row, or else {first} or {second} in every row, and draw for a draw. "
        own_fix = f"If it is the result of {first}, add --results-columns player={first} opponent={second}"
        fix += own_fix if column in RESULTS else seat_fix * (None not in reading(_SEATS_FROM_0))
    if None in found:
        row = rows[found.index(None)]
        raise row.error(f"{column} is {row.cells[column]!r}. {fix}")
    return [outcome or 0 for outcome in found]


def may_mark_a_draw(column: str) -> bool:
    return "draw" in column or column in (*RESULTS, "tie", "tied", "is_tie")


def _is_marked_drawn(row: Row) -> bool:
    """Beside a winner and a loser, any column that could say otherwise must be understood."""
    drawn = _word(row.cells.get("score", "")) in _DRAWS
    for column in filter(may_mark_a_draw, row.cells):
        meanings = {"": False, **{word: not outcome for word, outcome in _WORDS.items() if outcome >= 0}}
        meanings |= {} if column in RESULTS else _DRAWN
        if (text := _word(row.cells[column])) not in meanings:
            raise row.error(f"{column} is {row.cells[column]!r}. Write draw for a draw, and otherwise win or nothing.")
        drawn |= meanings[text]
    return drawn


def read_outcomes(rows: Sequence[Row], form: Form) -> list[int]:
    """The first player's outcome in each row. No other column may plainly contradict it."""
    if form.kind == "winner":
        return [int(not _is_marked_drawn(row)) for row in rows]
    found, words = _read_verdicts(rows, form), CHESS_RESULTS | _DRAWS | form.side_words
    for row, outcome in zip(rows, found, strict=True):
        for other in row.cells.keys() & {*RESULTS, "winner"} - {form.verdict}:
            named = _named_winner(row, other, form) if other == "winner" else None
            if (named or words.get(_word(row.cells[other]), outcome)) != outcome:
                raise row.error(f"{form.verdict} and {other} disagree. Mend one of them.")
        if outcome and any(_DRAWN.get(_word(row.cells.get(each, ""))) for each in ("draw", "is_draw", "tie", "is_tie")):
            raise row.error(f"the game is marked as a draw, but {form.verdict} says otherwise. Mend one of them.")
    return found
