"""The SQLite record of games: one row a game, in a run folder or beside a leaderboard."""

import contextlib
import itertools
import json
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cleanleague.games.interface import Game, Match, RankedStep, Result
from cleanleague.util.errors import UserError
from cleanleague.util.files import require_format

LEDGER_FILE = "ledger.sqlite"
FORMAT_VERSION = 1
_ROWS_AT_ONCE = 100  # In one statement, which takes half the time of `executemany`.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS settings (id INTEGER PRIMARY KEY, json TEXT UNIQUE NOT NULL);
CREATE TABLE IF NOT EXISTS games (
    id INTEGER PRIMARY KEY,
    settings INTEGER NOT NULL REFERENCES settings,
    first TEXT NOT NULL,       -- In seat 0, or in the first half of the split that the seed picks.
    second TEXT NOT NULL,
    outcome INTEGER NOT NULL,  -- 1, 0 or -1, for the first player, as is the score.
    score REAL NOT NULL,
    ticks INTEGER NOT NULL,
    seed INTEGER NOT NULL,
    training_step INTEGER      -- Set for a training game, whose players go by name rather than by content.
);
CREATE TABLE IF NOT EXISTS players (key TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, json TEXT NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# Only for a game of more than two seats, which the first release could not play.
_SEATS_SCHEMA = """
CREATE TABLE IF NOT EXISTS seats (
    game INTEGER NOT NULL REFERENCES games,
    seat INTEGER NOT NULL,
    outcome INTEGER NOT NULL,  -- 1 if its team alone came first, 0 if it shared that place, and otherwise -1.
    total REAL NOT NULL,       -- Its return.
    PRIMARY KEY (game, seat)
) WITHOUT ROWID;
"""


class LedgerRow(NamedTuple):
    first: str
    second: str
    outcome: int
    score: float
    ticks: int
    seed: int
    training_step: int | None = None

    @classmethod
    def of(cls, match: Match, result: Result, training_step: int | None = None) -> "LedgerRow":
        values = (*match.players, result.outcome, result.score, result.ticks, match.seed, training_step)
        if training_step is not None or len(result.last_steps) == 2:
            return cls._make(values)
        row, steps = SeatedRow(*values), [step for step in result.last_steps if isinstance(step, RankedStep)]
        best = max(step.outcome for step in steps)
        row.seats = [(-1 if step.outcome < best else int(best == 1), step.total) for step in steps]
        return row


class SeatedRow(LedgerRow):
    """A rating game of more than two seats."""

    seats: list[tuple[int, float]]  # Their outcomes and returns.


class GameKind(NamedTuple):
    """What a ledger's rating games are counted by."""

    first: str
    second: str
    outcome: int
    score: float
    ticks: int
    start: int  # The map, or the split of the seats.


class SeatTotal(NamedTuple):
    """The games with one outcome in which a player held this seat against this opponent."""

    player: str
    opponent: str
    seat: int
    outcome: int
    games: int
    points: float


def _peek(path: Path, query: str, *values: str) -> list[Any]:
    """No rows if there is no such ledger."""
    try:
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(query, values).fetchall()
    except sqlite3.DatabaseError:
        return []


def _settings_text(game: Game, purpose: str | None = None) -> str:
    return json.dumps({"game": game.name, **game.settings, **({"purpose": purpose} if purpose else {})}, sort_keys=True)


def keys_by_name(path: Path) -> dict[str, str]:
    """The contents that an evaluator's ledger last knew under each name."""
    return dict(_peek(path, "SELECT name, key FROM players ORDER BY rowid"))


def training_games(path: Path) -> list[LedgerRow]:
    """In the order in which they ended."""
    query = f"SELECT {', '.join(LedgerRow._fields)} FROM games WHERE training_step IS NOT NULL ORDER BY id"
    return [*map(LedgerRow._make, _peek(path, query))]


def as_rated_in(path: Path, game: Game) -> Game:
    """The game as a release played it under the same flags, if that ledger holds only such games."""
    old = game.as_released
    return old if old and has_rating_games(path, old) and not has_rating_games(path, game) else game


def has_rating_games(path: Path, game: Game) -> bool:
    """Under this game's present settings."""
    games = "games JOIN settings ON games.settings = settings.id"
    query = f"SELECT 1 FROM {games} WHERE json = ? AND training_step IS NULL LIMIT 1"
    return bool(_peek(path, query, _settings_text(game)))


class Ledger:
    """Reads and writes the games that were played under one game's present settings."""

    def __init__(self, path: Path, game: Game, purpose: str | None = None) -> None:
        """Games with a `purpose` are kept apart from all others."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(path, timeout=60)
        try:
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            require_format(path, version, FORMAT_VERSION)
            if version == 0:
                self._db.executescript(_SCHEMA)
            self._seating = game.seating
            if game.seating.count > 2:
                self._db.executescript(_SEATS_SCHEMA)
            self._settings = self._settings_id(game, purpose)
        except (sqlite3.DatabaseError, UserError) as error:
            self._db.close()
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise UserError(f"{path} is damaged ({error}). Move it away to start a new ledger.") from None

    def _settings_id(self, game: Game, purpose: str | None = None) -> int:
        settings = _settings_text(game, purpose)
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO settings (json) VALUES (?)", (settings,))
        return int(self._db.execute("SELECT id FROM settings WHERE json = ?", (settings,)).fetchone()[0])

    def add(self, games: Iterable[tuple[Any, ...]], played_in: Game | None = None) -> None:
        """Each has the fields of a `LedgerRow`. `played_in` is for games under other settings than this ledger's."""
        settings = self._settings_id(played_in) if played_in else self._settings
        insert, row, rest = "INSERT INTO games VALUES ", f"(NULL, {settings:d}, ?, ?, ?, ?, ?, ?, ?)", iter(games)
        with self._db:
            if self._seating.count == 2:
                while part := [*itertools.islice(rest, _ROWS_AT_ONCE)]:
                    self._db.execute(insert + ",".join([row] * len(part)), [*itertools.chain(*part)])
                return
            for game in rest:
                number = self._db.execute(insert + row, game).lastrowid
                seats = enumerate(game.seats if isinstance(game, SeatedRow) else ())
                self._db.executemany("INSERT INTO seats VALUES (?, ?, ?, ?)", [(number, n, *own) for n, own in seats])

    def name_players(self, names: dict[str, str]) -> None:
        """Note a readable name for each content key, for people who query the ledger."""
        with self._db:
            self._db.executemany("INSERT OR REPLACE INTO players VALUES (?, ?)", names.items())

    def totals(self, num_starts: int) -> dict[GameKind, int]:
        """How many rating games there are of each kind."""
        rows = self._db.execute(
            "SELECT first, second, outcome, score, ticks, seed % ?, COUNT(*) FROM games "
            "WHERE settings = ? AND training_step IS NULL GROUP BY 1, 2, 3, 4, 5, 6",
            (num_starts, self._settings),
        )
        return {GameKind._make(row[:6]): row[6] for row in rows}

    def seat_totals(self) -> Iterator[SeatTotal]:
        """Of the rating games of more than two seats. The points are the seat's own returns."""
        query = (
            "SELECT first, second, seed % ? AS split, seat, seats.outcome, COUNT(*), SUM(total) "
            "FROM games JOIN seats ON game = id WHERE settings = ? AND training_step IS NULL GROUP BY 1, 2, 3, 4, 5"
        )
        rows = self._db.execute(query, (len(self._seating.splits), self._settings))
        for *players, split, seat, outcome, count, points in rows:
            side = self._seating.splits[split][seat]
            yield SeatTotal(players[side], players[1 - side], seat, outcome, count, points)

    def games(self) -> dict[Match, LedgerRow]:
        columns = ", ".join(LedgerRow._fields)
        rows = self._db.execute(f"SELECT {columns} FROM games WHERE settings = ?", (self._settings,))
        return {Match((row.first, row.second), row.seed): row for row in map(LedgerRow._make, rows)}

    def last_id(self) -> int:
        return int(self._db.execute("SELECT COALESCE(MAX(id), 0) FROM games").fetchone()[0])

    def drop_after(self, last_id: int) -> None:
        with self._db:
            self._db.execute("DELETE FROM games WHERE id > ?", (last_id,))
            if self._seating.count > 2:
                self._db.execute("DELETE FROM seats WHERE game > ?", (last_id,))

    def read_note(self, name: str) -> Any:
        row = self._db.execute("SELECT json FROM notes WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def write_note(self, name: str, value: Any) -> None:
        with self._db:
            self._db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, json.dumps(value)))

    def close(self) -> None:
        self._db.close()
