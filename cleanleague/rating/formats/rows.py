"""Games from the rows of a table."""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from cleanleague.rating.formats import Games, forms, outcomes
from cleanleague.rating.formats.forms import Pair
from cleanleague.rating.formats.totals import results_without_totals
from cleanleague.storage.tables import THOUSANDS, Row
from cleanleague.util.errors import UserError, warn
from cleanleague.util.limits import MAX_PLAYERS

_SIGNS = {
    name: 1 - place for names in (forms.TOTALS, forms.GAME_COUNTS, forms.VOTES) for place, name in enumerate(names)
}
_MIRRORED = "In {} each row has a mirror image. If those are the same games, they count twice: keep one of each."
_NO_SCORE = ("", "na", "n/a", "nan", "null", "none", "-")


def _distinct(rows: Iterable[Row], form: Sequence[str]) -> list[tuple[Row, int]]:
    """The first of each set of rows that say the same, and the set's size. A log may have millions of rows."""
    firsts: dict[tuple[str, ...], Row] = {}
    repeats, names = Counter[tuple[str, ...]](), set[str]()
    for row in rows:
        if not firsts:
            telling = (
                each
                for each in row.cells
                if outcomes.may_mark_a_draw(each) or each in (*forms.COLUMNS, *forms.COLOUR_COLUMNS, "score")
            )
            meaning_of = operator.itemgetter(*form, *telling)
        repeats[meaning := meaning_of(row.cells)] += 1
        if firsts.setdefault(meaning, row) is row:
            names.update(meaning[:2])
            if len(names) > MAX_PLAYERS:
                raise row.error(f"there are more than {MAX_PLAYERS:,} players. Split the file.")
    return list(zip(firsts.values(), repeats.values(), strict=True))


def _warn_if_mirrored(rows: Sequence[Row], form: Sequence[str]) -> None:
    records = {(row.name(form[0]), row.name(form[1]), *map(row.count, form[2:])) for row in rows}
    if all((b, a, *counts[::-1]) in records for a, b, *counts in records):
        warn(_MIRRORED.format(rows[0].path))


def _margins(rows: Sequence[Row], columns: Sequence[str]) -> list[float | None]:
    """The first player's payoff, or its score less the other's. None where a row has no scores."""
    texts = {row.cells[column]: (row, column) for row in rows for column in columns}
    grouped = {text: place for text, place in texts.items() if THOUSANDS.fullmatch(text.lstrip("+-"))}
    marks = {mark for text in texts.keys() - grouped.keys() for mark in ".," if mark in text}  # Surely decimal marks.
    for text, (row, column) in grouped.items():
        if text[-4] not in marks:
            raise row.error(f"{column} is {text!r}, which could be thousands or a fraction. Write 1234, or 1.2340.")
    margins: list[float | None] = []
    for row in rows:
        if all(row.cells[column].lower() in _NO_SCORE for column in columns):
            margins.append(None)
        else:
            first, *second = map(row.number, columns)
            margins.append(first - sum(second))
    return margins


def _margins_beside(rows: Sequence[Row], columns: Sequence[str], stated: Sequence[int | None]) -> list[float | None]:
    """A table of players and opponents says who won, so scores that do not fit are left out and not refused."""
    try:
        margins = _margins(rows, columns)
        for row, margin, outcome in zip(rows, margins, stated, strict=True):
            if len(columns) == 2 and margin and (1 if margin > 0 else -1) != outcome:
                raise row.error("the result and the scores disagree.")
    except UserError as error:
        if len(columns) != 2:
            raise
        warn(f"{error} The scores in this file are left out.")
        return [None] * len(rows)
    return margins


def _warn_if_games_are_mirrored(
    counted: Sequence[tuple[Row, int]], form: Sequence[str], stated: Sequence[int | None]
) -> None:
    games = Counter[tuple[str, str, int]]()
    for (row, times), outcome in zip(counted, stated, strict=True):
        games[row.name(form[0]), row.name(form[1]), outcome or 0] += times
    if games.total() >= 4 and all(games[b, a, -outcome] == times for (a, b, outcome), times in games.items()):
        warn(_MIRRORED.format(counted[0][0].path))


def _stated_outcomes(rows: Sequence[Row], column: str, pair: Pair) -> list[int]:
    if pair is forms.WINNER_AND_LOSER:
        return [int(not outcomes.is_marked_drawn(row)) for row in rows]
    read = outcomes.read_result_column if column in forms.RESULT_COLUMNS else outcomes.read_winner_column
    found = read(rows, column, pair)
    others = [each for each in (*forms.RESULT_COLUMNS, "winner") if each != column and each in rows[0].cells]
    for row, outcome in zip(rows, found, strict=True):
        for other in others:
            if outcomes.stated_outcome(row, other, pair) not in (None, outcome):
                raise row.error(f"{column} and {other} disagree. Give the {column} for {row.name(pair.columns[0])!r}.")
        if outcome and outcomes.is_flagged_drawn(row):
            raise row.error(f"the game is marked as a draw, but {column} is {row.cells[column]!r}. Mend one of them.")
    return found


def _single_games(counted: Sequence[tuple[Row, int]], form: Sequence[str]) -> Iterator[Games]:
    rows = [row for row, _ in counted]
    pair = next(each for each in (*forms.PAIRS, forms.WINNER_AND_LOSER) if each.columns == tuple(form[:2]))
    choices = (("payoff",), *pair.score_columns)
    scores = next((columns for columns in choices if set(columns) <= rows[0].cells.keys()), ())
    is_stated = form[-1] in (*forms.RESULT_COLUMNS, *forms.WINNER_COLUMNS, "loser")
    stated = _stated_outcomes(rows, form[-1], pair) if is_stated else [None] * len(rows)
    margins = _margins_beside(rows, scores, stated) if is_stated and pair.has_subject else _margins(rows, scores)
    if not is_stated and scores == ("payoff",) and 0 in margins and set(margins) - {None} <= {0, 0.5, 1}:
        raise rows[margins.index(0)].error(
            "payoff is 0, which could be a draw or, among 1, 0.5 and 0, a loss. "
            "Add a result column with win, draw or loss."
        )
    if is_stated and pair.has_subject:
        _warn_if_games_are_mirrored(counted, form, stated)
    unplayed = []
    for (row, times), outcome, margin in zip(counted, stated, margins, strict=True):
        for column in forms.REPEAT_COLUMNS:
            if not re.fullmatch(r"(1([.,]0*)?)?", row.cells.get(column, "")):
                raise row.error(
                    f"{column} is {row.cells[column]!r}, but a row is one game. Use wins,draws,losses, "
                    f"or ignore the column with --results-columns {column}="
                )
        by_scores = None if margin is None else (margin > 0) - (margin < 0)
        if outcome is None:
            outcome = by_scores
        elif len(scores) == 2 and by_scores not in (None, outcome) and (by_scores or form[-1] == "loser"):
            # Level scores beside a named winner are a shoot-out, unless the table has no way to name a draw.
            raise row.error(
                f"{form[-1]} and the scores disagree. Mend the row, "
                f"or ignore the scores with --results-columns {scores[0]}="
            )
        if outcome is None:
            unplayed += [row] * times
        else:
            yield Games(row.name(form[0]), row.name(form[1]), outcome, times, margin, row.place)
    if unplayed:
        warn(f"Left out {len(unplayed):,} games that have no score yet. The first is in {unplayed[0].place}.")


def games_in(lazy_rows: Iterable[Row], form: Sequence[str]) -> Iterator[Games]:
    """`form` is one of `forms.FORMS`. Every row counts, however alike two are."""
    counts = form[2:] if form[-1] in _SIGNS else ()
    counted = results_without_totals(_distinct(lazy_rows, form), form[:2], counts)
    if not counts:
        yield from _single_games(counted, form) if counted else ()
        return
    if counted and form[-1] == "losses":
        _warn_if_mirrored([row for row, _ in counted], form)
    for row, times in counted:
        players = row.name(form[0]), row.name(form[1])
        if form[-1] in forms.VOTES and sum(map(row.count, counts)) != 1:
            raise row.error(f"a vote needs a 1 in exactly one of {', '.join(counts)}. Mend the row, or delete it.")
        yield from (Games(*players, _SIGNS[column], times * row.count(column), None, row.place) for column in counts)
