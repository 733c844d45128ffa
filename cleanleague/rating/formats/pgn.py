"""Games in Portable Game Notation. python-chess is under the GPL, so it is an extra and is imported only here."""

import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cleanleague.rating.formats import Games
from cleanleague.rating.formats.outcomes import CHESS_RESULTS
from cleanleague.storage.tables import MAX_TITLE_LINES, OpenText, Row
from cleanleague.util.errors import UserError, warn

_TAG = re.compile(r'\[\s*(\w+)\s*"')
_ONCE_A_GAME = {"event", "site", "date", "round", "white", "black", "result"}
_PLAYER_TAG = re.compile(r'\[\s*(White|Black)\s*"', re.IGNORECASE)
_NOT_PLAYED = {"", "*", "?", "0-0", "+/-", "-/+", "-/-", "+--", "--+"}  # Unfinished, or forfeited.
_NOBODY = ("", "?", "bye")
_PADDING = " \t\n\ufeff\x1a"


def is_pgn(path: Path, open_text: OpenText) -> bool:
    start = itertools.islice(open_text(), MAX_TITLE_LINES)
    return path.suffix.lower() == ".pgn" or any(_PLAYER_TAG.match(line.lstrip(_PADDING)) for line in start)


def _games(lines: Iterable[str]) -> Iterator[list[str]]:
    """Each game's lines. python-chess would end a game at any empty line, and join one with no moves to the next."""
    game, tags = list[str](), set[str]()  # The tags are those since the last move.
    for line in filter(None, (line.strip(_PADDING) for line in lines if not line.startswith(("%", ";")))):
        tag = match[1].lower() if (match := _TAG.match(line)) else ""
        if tag and (not tags or tag in tags & _ONCE_A_GAME):
            yield game
            game, tags = [], set()
        game.append(line)
        tags = tags | {tag} if tag else set()
    yield game


def read_pgn(path: Path, open_text: OpenText) -> Iterator[Games]:
    """No move is checked, so any game may use PGN."""
    try:
        from chess.pgn import read_headers
    except ImportError:
        raise UserError(f"{path} is PGN, which needs python-chess (under the GPL). Run: pip install chess") from None
    texts, left_out = ("\n".join(lines) for lines in _games(open_text())), []
    for number, text in enumerate(filter(_PLAYER_TAG.search, texts), start=1):
        tags = {name.capitalize(): value.strip() for name, value in (read_headers(io.StringIO(text)) or {}).items()}
        row, ending = Row(path, number, tags, "game"), text.split()[-1]
        if not tags.keys() >= {"White", "Black"} or len(_PLAYER_TAG.findall(text)) != 2:
            raise row.error('it needs one [White "name"] and one [Black "name"], each on a line. Mend its tags.')
        stated = {tags.get("Result", "").replace(" ", ""), ending if ending in CHESS_RESULTS else ""} - _NOT_PLAYED
        if unknown := stated - CHESS_RESULTS.keys():
            raise row.error(f"its result is {unknown.pop()!r}. Write 1-0, 0-1, 1/2-1/2 or *.")
        if len(outcomes := {CHESS_RESULTS[each] for each in stated}) > 1:
            raise row.error(f"its Result tag says {tags['Result']}, but its moves end in {ending}. Mend one.")
        if outcomes and all(row.cells[side].lower() not in _NOBODY for side in ("White", "Black")):
            yield Games(row.name("White"), row.name("Black"), outcomes.pop())
        else:
            left_out.append(row.place)
    if left_out:
        warn(f"Games that lack a result or a player's name are left out: {len(left_out):,}, from {left_out[0]}.")
