"""Games in Portable Game Notation. python-chess is under the GPL, so it is an extra and is imported only here."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cleanleague.rating.formats import Games
from cleanleague.rating.formats.outcomes import CHESS_RESULTS
from cleanleague.storage.tables import MAX_TITLE_LINES, OpenText, Row
from cleanleague.util.errors import UserError, require, warn

_TAG = re.compile(r'\[\s*\w+\s*"')
_WHITE_TAG = re.compile(r'\[\s*White\s*"', re.IGNORECASE)
_RESULTS = CHESS_RESULTS | {"1/2": 0}
_NOT_PLAYED = ("", "*", "?", "0-0", "+/-", "-/+", "-/-", "+--", "--+")  # Unfinished, or forfeited.
_NOBODY = ("", "?", "bye")
_PADDING = " \t\n\ufeff\x1a"


def is_pgn(path: Path, open_text: OpenText) -> bool:
    start = itertools.islice(open_text(), MAX_TITLE_LINES)
    return path.suffix.lower() == ".pgn" or any(_WHITE_TAG.match(line.lstrip(_PADDING)) for line in start)


def _one_gap_between_games(lines: Iterable[str]) -> str:
    """python-chess ends a game at any empty line, and without one it takes the next game's tags for moves."""
    kept = filter(None, (line.strip(_PADDING) for line in lines))
    runs = itertools.groupby(kept, key=lambda line: bool(_TAG.match(line)))
    return "".join("\n" * is_tags + "\n".join(run) + "\n" for is_tags, run in runs)


def _tags_and_endings(path: Path, text: str) -> Iterator[tuple[list[tuple[str, str]], str]]:
    """Each game's tags, and the result that ends its moves. The moves are not checked, so any game may use PGN."""
    try:
        import chess.pgn
    except ImportError:
        raise UserError(
            f"{path} is PGN, which needs python-chess. That is under the GPL, so it is not installed with "
            "cleanleague. Run: pip install chess"
        ) from None

    class Visitor(chess.pgn.BaseVisitor[Any]):
        def __init__(self) -> None:
            self.tags: list[tuple[str, str]] = []
            self.ending = ""

        def visit_header(self, tagname: str, tagvalue: str) -> None:
            self.tags.append((tagname.capitalize(), tagvalue.strip()))

        def begin_parse_san(self, board: chess.Board, san: str) -> chess.pgn.SkipType:
            return chess.pgn.SKIP

        def visit_result(self, result: str) -> None:
            self.ending = result

        def handle_error(self, error: Exception) -> None:
            """An unknown variant or position does not change who won."""

        def result(self) -> tuple[list[tuple[str, str]], str]:
            return self.tags, self.ending

    handle = io.StringIO(text)
    while game := chess.pgn.read_game(handle, Visitor=Visitor):
        yield game


def read_pgn(path: Path, open_text: OpenText) -> Iterator[Games]:
    text, number, left_out = _one_gap_between_games(open_text()), 0, []
    for tags, ending in _tags_and_endings(path, text):
        if not tags:  # A title.
            continue
        number += 1
        row, counts = Row(path, number, dict(tags), "game"), Counter(name for name, _ in tags)
        if counts["White"] != 1 or counts["Black"] != 1 or counts["Result"] > 1:
            raise row.error('it needs one [White "name"], one [Black "name"] and one result. Mend its tags.')
        stated = {each for each in (row.cells.get("Result", "").replace(" ", ""), ending) if each not in _NOT_PLAYED}
        if unknown := stated - _RESULTS.keys():
            raise row.error(f"its result is {unknown.pop()!r}. Write 1-0, 0-1, 1/2-1/2 or *.")
        if len(outcomes := {_RESULTS[each] for each in stated}) > 1:
            raise row.error(f"its Result tag says {row.cells['Result']}, but its moves end in {ending}. Mend one.")
        if outcomes and all(row.cells[side].lower() not in _NOBODY for side in ("White", "Black")):
            yield Games(row.name("White"), row.name("Black"), outcomes.pop(), source=row.place)
        else:
            left_out.append(row.place)
    expected = len(_WHITE_TAG.findall(text))
    require(
        number == expected,
        f"{path} has {expected:,} White tags, but only {number:,} games can be told apart. "
        "Look for a { that is not closed, and start each game on a new line.",
    )
    if left_out:
        warn(f"Left out {len(left_out):,} games that lack a result or a player's name. The first is {left_out[0]}.")
