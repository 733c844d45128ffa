"""Finds the rows that tell of games a second time: sums of other rows, and the opponent's view of them."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from cleanleague.rating.formats import Games
from cleanleague.rating.formats.forms import GAME_IDS, Form
from cleanleague.storage.tables import Row, Table, name_key
from cleanleague.util.errors import UserError, require, warn

_SUMS = r"(grand|sub)?[ -]?total[se]?|sum|summary|overall|all|everyone|gesamt|summe|итого|[合总總][计計]"
SUM = re.compile(rf"\W*(vs\W+)?({_SUMS})( opponents| games)?\W*(\(.*\))?", re.IGNORECASE)
_MAY_BE_SUM = re.compile(rf"\b({_SUMS}|average|avg|mean|combined|aggregate)\b", re.IGNORECASE)
_NOBODY = re.compile(r"[\s*./\N{EN DASH}—-]*|n/a", re.IGNORECASE)
_COINCIDENCE = 0.02  # Rows that separate games would give more rarely than this are taken for the same games.


def _lines_left_out(rows: Iterable[Row], is_sum: Callable[[Row], object]) -> set[int]:
    if sums := [row for row in rows if is_sum(row)]:
        more = f", as are {len(sums) - 1:,} more like it" * (len(sums) > 1)
        warn(f"{sums[0].place}: this row sums up others, so it is left out{more}.")
    return {row.line for row in sums}


def ratings_without_sums(rows: Sequence[Row]) -> list[Row]:
    """A bot may well be called `average`, so such a row goes only if it holds the others' mean."""
    others = [row.number("mu") for row in rows if not _MAY_BE_SUM.search(row.cells["name"])]
    mean = sum(others) / len(others) if len(others) > 1 else math.inf
    odd = [row for row in rows if _MAY_BE_SUM.search(row.cells["name"])]
    sums = _lines_left_out(odd, lambda row: SUM.fullmatch(row.cells["name"]) or abs(row.number("mu") - mean) < 0.06)
    return [row for row in rows if row.line not in sums]


def without_sums(rows: list[tuple[Row, int]], form: Form) -> list[tuple[Row, int]]:
    """Each row comes with how often it stands in the file."""
    names = {row.cells[column] for row, _ in rows for column in form.players}
    labels, blanks = set(filter(_MAY_BE_SUM.search, names)), set(filter(_NOBODY.fullmatch, names))
    nobodies = blanks | set(filter(SUM.fullmatch, labels))
    records = defaultdict(list)  # For each name: the side it was on, whom it met, and its wins, losses and draws.
    for row, times in rows if labels and form.totals else ():
        first, second = (row.cells[column] for column in form.players)
        if nobodies.isdisjoint((first, second)):
            wins, losses, *draws = (times * row.count(column) for column in form.totals)
            records[first].append((0, second, (wins, losses, *draws)))
            records[second].append((1, first, (losses, wins, *draws)))

    def is_sum(row: Row) -> bool:
        both = [row.cells[column] for column in form.players]
        if blanks.issuperset(both):
            return any(map(_MAY_BE_SUM.search, row.cells.values()))
        for side, (name, label) in enumerate((both, both[::-1])):
            if label not in labels:
                continue
            if name in blanks or nobodies.issuperset(both):
                return True
            counts = list(map(row.count, form.totals))
            counts[:2] = counts[:2][:: -1 if side else 1]
            is_doubtful = label in nobodies and not form.verdict
            for sides in ((side,), (0, 1)):  # A subtotal of the rows above it, or the player's whole record.
                own = [record for place, met, record in records[name] if place in sides and met != label]
                sums = list(map(sum, zip(*own, strict=True)))
                if len(own) > (label not in nobodies) and counts == sums:
                    return True
                is_doubtful |= len(set(own)) > 1 and counts == [round(each / len(own)) for each in sums]
            if is_doubtful:
                raise row.error(f"{label!r} could be a player or a sum. Delete the row, or rename the player.")
        return False

    lines = _lines_left_out((row for row, _ in rows), is_sum)
    return [(row, times) for row, times in rows if row.line not in lines]


def _log_chance(counts: Iterable[int]) -> float:
    """How likely as many games again are to give these very counts, at the odds that suit them best."""
    total = sum(counts := list(counts))
    return math.lgamma(total + 1) + sum(count * math.log(count / total) - math.lgamma(count + 1) for count in counts)


def without_mirror_images(results: list[Games], table: Table, form: Form, told: str | None) -> list[Games]:
    """Keeps one side of the games that are listed from both. `told` is what the user says of such rows."""
    require(told in (None, "same", "separate"), "In --results-columns, write mirrored=same or mirrored=separate.")
    seen = defaultdict[tuple[str, str], Counter[tuple[int, float | None]]](Counter)
    for games in results:
        a, b = map(name_key, games[:2])
        if games.times and a != b:
            sign = 1 if a < b else -1
            seen[a, b][sign * games.outcome, games.score and sign * games.score] += games.times
    twice = {(a, b) for a, b in seen if a > b and (b, a) in seen}
    if not twice or told == "separate" or (not told and form.kind in ("winner", "venue", "colours")):
        return results
    unlike = {(a, b) for a, b in twice if seen[a, b] != seen[b, a]}
    # A row with a verdict for two named sides is a whole game, where any other may be one player's view.
    is_view = form.verdict != "winner_seat" and (form.kind == "subject" or (form.totals and not form.is_vote))
    # Clean sweeps mirror each other by themselves. Among the other pairs, a slip should not hide the pattern.
    chances = [_log_chance(seen[pair].values()) for pair in twice - unlike if len(seen[pair]) > 1]
    is_same = told or (is_view and len(chances) >= 4 * len(unlike) and sum(chances) < math.log(_COINCIDENCE))
    if not is_same and (column := next(filter(table.header.__contains__, GAME_IDS), None)) and (is_view or not unlike):
        ids = Counter((row.cells[column], *sorted(row.cells[each] for each in form.players)) for row in table.rows())
        if max(ids.values()) == 1:
            return results
        is_same = max(ids.values()) == 2
    fix = "If swapped rows are separate games, add --results-columns mirrored=separate."
    if not is_same:
        require(
            unlike or not is_view or 2 * len(twice) < len(seen),
            f"In {table.path} each row has a mirror image, with the players swapped. "
            f"If those are the same games seen from both sides, add --results-columns mirrored=same. {fix}",
        )
        return results
    for a, b in sorted(unlike):
        raise UserError(f"{table.path} lists games from both sides, but {a} and {b} disagree. Mend their rows. {fix}")
    warn(f"{table.path} lists games from both sides. Each counts once.")
    return [games for games in results if tuple(map(name_key, games[:2])) not in twice]
