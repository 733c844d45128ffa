"""microRTS's tournament.csv, and MicroRTS-Py's league.db."""

import contextlib
import itertools
import sqlite3
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cleanleague.rating.formats import Games
from cleanleague.rating.formats.double_counts import SUM
from cleanleague.storage.tables import MAX_TITLE_LINES, SEPARATORS, Lines, OpenText, Row, records
from cleanleague.util.errors import UserError, require, warn

SQLITE_START = b"SQLite format 3\0"
_GAME_COLUMNS = {"ai1", "ai2", "winner"}
_LISTS = {"ais": "ai1", "opponent ais": "ai2"}  # A tournament against fixed opponents numbers those apart.
_MATCHES = """
SELECT matchhistory.rowid, challenger.name, defender.name, win, draw, loss FROM matchhistory
LEFT JOIN ai AS challenger ON challenger.id = challenger_id LEFT JOIN ai AS defender ON defender.id = defender_id
"""


def is_tournament(open_text: OpenText) -> bool:
    start = itertools.islice(open_text(), MAX_TITLE_LINES)
    return any(line.strip(f' "\n\ufeff{SEPARATORS}').lower() == "ais" for line in start)


def _names(rows: list[tuple[bool, Row]]) -> list[str]:
    """Each row comes with whether it is indented, as microRTS writes the members of a list."""
    listed = [row for is_indented, row in rows if is_indented] or [row for _, row in rows]
    names = [row.name("AI") for row in listed]
    holders = Counter(names)
    if twins := [name for name in holders if holders[name] > 1]:
        warn(f"{listed[0].path} lists {twins[0]!r} more than once. Each entry is a player, named with its number.")
    return [f"{name} #{number}" if holders[name] > 1 else name for number, name in enumerate(names)]


def _game(row: Row, names: dict[str, list[str]]) -> Games:
    """The players are numbers in their lists, and the winner is a seat. It allows for crashes and timeouts."""
    players = []
    for column, listed in names.items():
        if (number := row.number(column)) not in range(len(listed)):
            raise row.error(f"{column} is {row.cells[column]!r}, but the list above has {len(listed)} AIs. Mend it.")
        players.append(listed[int(number)])
    outcome = {0.0: 1, 1.0: -1, -1.0: 0}.get(row.number("winner"))
    if outcome is None:
        raise row.error(f"winner is {row.cells['winner']!r}. Write 0 for ai1, 1 for ai2 or -1 for a draw.")
    return Games(players[0], players[1], outcome)


def _tournament_games(path: Path, lines: Lines) -> Iterator[Games]:
    lists: dict[str, list[tuple[bool, Row]]] = {}
    names: dict[str, list[str]] = {}
    header: list[str] = []
    section = ""
    for line, cells in lines:
        label = next((cell for cell in cells if cell), "")
        if not label or cells[0].startswith("#"):
            continue
        if label.lower() in _LISTS:
            section, names = _LISTS[label.lower()], {}
            lists = (lists if section == "ai2" else {}) | {section: []}
        elif {cell.lower() for cell in cells} >= _GAME_COLUMNS:
            section, header = "games", [cell.lower() for cell in cells]
            for column in _GAME_COLUMNS:
                require(header.count(column) == 1, f"{path}, line {line}: two columns are {column}. Keep one.")
            if not names:
                first = _names(lists.get("ai1", []))
                names = {"ai1": first, "ai2": _names(lists["ai2"]) if "ai2" in lists else first}
        elif section == "games" and SUM.fullmatch(label):
            continue
        elif label.lower() == "maps" or (section == "games" and label.endswith((":", "Tournament"))):
            section = ""  # Settings, or tables that sum up the games.
        elif section == "games":
            row = Row(path, line, dict(zip(header, cells + [""] * len(header), strict=False)))
            if any(cells[len(header) :]):
                raise row.error("there are more cells than the header has. Give each game a line of its own.")
            yield _game(row, names)
        elif section:
            lists[section].append((not cells[0], Row(path, line, {"AI": label})))


def read_tournament(path: Path, open_text: OpenText) -> Iterator[Games]:
    header = next((line for line in map(str.lower, open_text()) if all(name in line for name in _GAME_COLUMNS)), "")
    require(header, f"{path} lists AIs as microRTS does, but has no header with ai1, ai2 and winner. Restore it.")
    separator = max(SEPARATORS, key=header.count)
    lines = records(path, open_text(), separator)
    is_one_cell = header.startswith('"') and header.count('"') == 2 and f'"{separator}' not in header[1:]
    if separator == "\t" and (is_one_cell or header.rstrip().endswith(",")):
        # A spreadsheet that took the file for comma-separated has saved each line as one cell.
        joined = ((line, ", ".join(filter(None, cells))) for line, cells in records(path, open_text(), ","))
        lines = ((line, text.split("\t")) for line, text in joined)
    return _tournament_games(path, lines)


def read_league_database(path: Path) -> Iterator[Games]:
    columns = ("challenger", "defender", "win", "draw", "loss")
    try:
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            matches = database.execute(_MATCHES).fetchall()
    except sqlite3.Error as error:
        raise UserError(
            f"{path} cannot be read as MicroRTS-Py's league ({error}). Export its games as CSV. "
            "For one of our ledgers, give the payoff.csv beside it."
        ) from None
    for number, *values in matches:
        row = Row(path, number, dict(zip(columns, map(str, values), strict=True)), "match")
        if None in values[:2]:
            raise row.error("one of its players is not in the table ai. Delete the match, or restore the player.")
        for column, outcome in zip(columns[2:], (1, 0, -1), strict=True):
            yield Games(row.name("challenger"), row.name("defender"), outcome, row.count(column))
