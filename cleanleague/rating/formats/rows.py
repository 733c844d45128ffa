"""Games from the rows of a table."""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cleanleague.rating.formats import Games, forms, outcomes
from cleanleague.rating.formats.double_counts import without_mirror_images, without_sums
from cleanleague.rating.formats.forms import Form
from cleanleague.storage.tables import THOUSANDS, Row, Table, bare
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.limits import MAX_PLAYERS

_NO_SCORE = ("", "na", "n/a", "nan", "null", "none", "-")


def _distinct(table: Table, form: Form) -> list[tuple[Row, int]]:
    """The first of each set of rows that say the same, and the set's size. A log may have millions of rows."""
    known = {*form.scores, *forms.RESULTS, *forms.WINNERS, *forms.REPEATS, *forms.COLOURS, "score"}
    telling = [column for column in table.header if column in known or outcomes.may_mark_a_draw(column)]
    meaning_of = operator.itemgetter(*form.columns, *telling)
    firsts: dict[tuple[str, ...], Row] = {}
    repeats, names = Counter[tuple[str, ...]](), set[str]()
    for row in table.rows():
        repeats[meaning := meaning_of(row.cells)] += 1
        if firsts.setdefault(meaning, row) is row:
            names.update(meaning[:2])
            if len(names) > MAX_PLAYERS:
                raise row.error(f"there are more than {MAX_PLAYERS:,} players. Split the file.")
    return list(zip(firsts.values(), repeats.values(), strict=True))


def _margins(rows: Sequence[Row], form: Form, stated: Sequence[int | None]) -> Iterator[float | None]:
    """The first player's payoff, or its score less the other's. None where a row has no scores."""
    texts = {row.cells[column]: (row, column) for row in rows for column in form.scores}
    grouped = {text: place for text, place in texts.items() if THOUSANDS.fullmatch(text.lstrip("+-"))}
    marks = {mark for text in texts.keys() - grouped.keys() for mark in ".," if mark in text}  # Surely decimal marks.
    for text, (row, column) in grouped.items():
        if text[-4] not in marks:
            raise row.error(f"{column} is {text!r}, which could be thousands or a fraction. Write 1234, or 1.2340.")
    for row, outcome in zip(rows, stated, strict=True):
        if all(row.cells[column].lower() in _NO_SCORE for column in form.scores):
            yield None
            continue
        first, *second = map(row.number, form.scores)
        yield (margin := first - sum(second))
        # Level scores beside a named winner are a shoot-out, unless the table has no way to name a draw.
        if second and outcome not in (None, (margin > 0) - (margin < 0)) and (margin or form.kind == "winner"):
            fix = f"Mend the row, or ignore the scores with --results-columns {form.scores[0]}="
            raise row.error(f"{form.verdict} and the scores disagree. {fix}")


def _single_games(counted: Sequence[tuple[Row, int]], form: Form) -> Iterator[Games]:
    rows, unplayed = [row for row, _ in counted], []
    stated = outcomes.read_outcomes(rows, form) if form.verdict else [None] * len(rows)
    try:
        margins = list(_margins(rows, form, stated))
    except UserError as error:
        if not (form.kind == "subject" and form.verdict and len(form.scores) == 2):
            raise
        warn(f"The scores are left out, and only who won is read. {error}")
        margins = [None] * len(rows)
    if form.columns[2:] == ["payoff"] and 0 in margins and set(margins) <= {None, 0, 0.5, 1}:
        problem = "payoff is 0, which could be a draw or, among 1, 0.5 and 0, a loss."
        raise rows[margins.index(0)].error(f"{problem} Add a result column with win, draw or loss.")
    for (row, times), outcome, margin in zip(counted, stated, margins, strict=True):
        for column in forms.REPEATS:
            if not re.fullmatch(r"(1([.,]0*)?)?", row.cells.get(column, "")):
                fix = f"Use wins,draws,losses, or ignore the column with --results-columns {column}="
                raise row.error(f"{column} is {row.cells[column]!r}, but a row is one game. {fix}")
        if outcome is None and margin is not None:
            outcome = (margin > 0) - (margin < 0)
        if outcome is None:
            unplayed += [row] * times
        else:
            yield Games(row.name(form.players[0]), row.name(form.players[1]), outcome, times, margin)
    if unplayed:
        warn(f"Games that have no score yet are left out: {len(unplayed):,}, from {unplayed[0].place}.")


def _totals(counted: Iterable[tuple[Row, int]], form: Form) -> Iterator[Games]:
    for row, times in counted:
        counts = list(map(row.count, form.totals))
        if form.is_vote and sum(counts) != 1:
            raise row.error(f"a vote needs a 1 in exactly one of {', '.join(form.totals)}. Mend the row, or delete it.")
        for outcome, count in zip((1, -1, 0), counts, strict=False):
            yield Games(row.name(form.players[0]), row.name(form.players[1]), outcome, times * count)


def games_in(table: Table, renames: Mapping[str, str]) -> list[Games]:
    """Every row counts, however alike two are, unless it sums up or mirrors others."""
    form = forms.form_of(table.header, renames)
    assert form
    others = [column for column in table.header if column and column not in form.columns]
    ends = {"letters": "c", "numbers": "03"}.get(form.kind, "")
    for third in {bare(form.players[1])[:-1] + end for end in ends} & set(map(bare, others)):
        raise UserError(f"{table.path} has a third player, {third}, but a result must have two. Write a row a pair.")
    if form.totals and not form.is_vote and form.totals[0] not in ("wins", *renames):
        for verdict in set(others).intersection(forms.RESULTS + forms.WINNERS):
            raise UserError(
                f"A row of {table.path} could be one game, by its {verdict}, or many, by its {form.totals[0]}. "
                f"Ignore one of them with --results-columns {verdict}= or --results-columns {form.totals[0]}="
            )
    require(
        len(form.totals) != 2 or not others or renames.get("draws") == "",
        f"{table.path} has no column of draws. Its other columns are {', '.join(others[:30])}. If one counts the "
        "draws, add --results-columns draws=COLUMN. If there were no draws, add --results-columns draws=",
    )
    counted = without_sums(_distinct(table, form), form)
    results = list((_totals if form.totals else _single_games)(counted, form))
    return without_mirror_images(results, table, form, renames.get("mirrored"))
