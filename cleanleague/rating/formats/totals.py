"""Finds the rows in which a spreadsheet sums up the others."""

import re
from collections.abc import Sequence

from cleanleague.storage.tables import Row
from cleanleague.util.errors import warn

_TOTAL = re.compile(r"\W*((grand|sub)[ -]?)?(totals?|sum)\W*(\(.*\))?", re.IGNORECASE)
_MEAN = re.compile(r"\W*(average|avg|mean|overall|all|total \w+)\W*", re.IGNORECASE)
_LABEL = re.compile(r"\b(totals?|subtotals?|sum|average|avg|mean|overall)\b", re.IGNORECASE)
_NOBODY = re.compile(r"\W*(all|n/?a)?\W*", re.IGNORECASE)


def is_total(text: str) -> bool:
    return bool(_TOTAL.fullmatch(text))


def _say_skipped(rows: Sequence[Row]) -> None:
    if rows:
        more = f", as are {len(rows) - 1:,} more like it" * (len(rows) > 1)
        warn(f"{rows[0].place}: this row sums up others, so it is left out{more}.")


def ratings_without_totals(rows: Sequence[Row]) -> list[Row]:
    """A bot may well be called `average`, so such a row goes only if it holds the others' mean or sum."""
    plain = [row for row in rows if not is_total(row.cells["name"]) and not _MEAN.fullmatch(row.cells["name"])]
    mean = sum(row.number("mu") for row in plain) / max(len(plain), 1)

    def is_summary(row: Row) -> bool:
        name = row.cells["name"]
        if is_total(name) or not _MEAN.fullmatch(name) or len(plain) < 2:
            return is_total(name)
        return any(abs(row.number("mu") - each) < 0.06 for each in (mean, mean * len(plain)))

    _say_skipped([row for row in rows if is_summary(row)])
    return [row for row in rows if not is_summary(row)]


def _sums_up(row: Row, column: str, rows: Sequence[tuple[Row, int]], counts: Sequence[str]) -> bool:
    """Whether it holds the totals of two or more other rows that have the same player in this column."""
    own = [(each, times) for each, times in rows if each is not row and each.cells[column] == row.cells[column]]
    return len(own) > 1 and all(
        row.count(name) == sum(times * each.count(name) for each, times in own) for name in counts
    )


def results_without_totals(
    rows: Sequence[tuple[Row, int]], pair: Sequence[str], counts: Sequence[str]
) -> list[tuple[Row, int]]:
    """Each row comes with how often it stands in the file. `counts` are the columns of a pair's totals, if any."""
    names = {row.cells[column] for row, _ in rows for column in pair}
    odd = {name for name in names if _LABEL.search(name) or _NOBODY.fullmatch(name)}
    if not odd:
        return list(rows)
    totals = set(filter(is_total, odd))
    plain = [(row, times) for row, times in rows if all(row.cells[c] and row.cells[c] not in totals for c in pair)]
    players = {row.cells[column] for row, _ in plain for column in pair}

    def is_summary(row: Row) -> bool:
        both = [row.cells[column] for column in pair]
        if not any(both):
            return any(_LABEL.search(text) for text in row.cells.values())
        for label, column in ((both[0], pair[1]), (both[1], pair[0])):
            other = row.cells[column]
            is_nobody = _NOBODY.fullmatch(other) and not (other in players and other.isalnum())
            if is_nobody and _LABEL.search(label):
                return True
            if label not in totals:
                if counts and label in odd and _sums_up(row, column, plain, counts):
                    return True
                continue
            if other in totals or (plain and other not in players):
                return True
            if counts:  # One player's subtotal, or the record of a player called Total.
                own = [(each, times) for each, times in plain if each.cells[column] == other]
                if all(row.count(name) == sum(times * each.count(name) for each, times in own) for name in counts):
                    return True
                raise row.error(f"{label!r} could be a player or a sum. Delete the row, or rename the player.")
        return False

    skipped = {row.line: row for row, _ in rows if not odd.isdisjoint(row.cells[c] for c in pair) and is_summary(row)}
    _say_skipped(list(skipped.values()))
    kept = [(row, times) for row, times in rows if row.line not in skipped]
    if doubtful := next((row for row, _ in kept if not totals.isdisjoint(row.cells[c] for c in pair)), None):
        warn(f"{doubtful.place}: this row counts as a game. If it is a sum of other rows, delete it.")
    return kept
