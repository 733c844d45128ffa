"""Results and ratings that were made elsewhere."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cleanleague.games.interface import Game
from cleanleague.rating.fit import Rating
from cleanleague.rating.formats import Games, forms, microrts, pgn
from cleanleague.rating.formats.double_counts import ratings_without_sums
from cleanleague.rating.formats.json_records import is_json, json_lines
from cleanleague.rating.formats.rows import games_in
from cleanleague.storage.tables import csv_readings, find_table, name_key, read_table, text_opener
from cleanleague.util.errors import UserError, did_you_mean, require, warn
from cleanleague.util.limits import MAX_PLAYERS

_FIX = (
    "Say which is which with --results-columns: player=COLUMN opponent=COLUMN, and then winner=COLUMN or the first "
    "player's result=COLUMN if a row is one game, or its wins=COLUMN draws=COLUMN losses=COLUMN if it is many."
)


def _spelt_alike(results: list[Games], known: Iterable[str]) -> list[Games]:
    """Names that look alike are one player's, unless two such players meet."""
    names = [*(known := list(known)), *dict.fromkeys(name for games in results for name in games[:2])]
    rivals = {name_key(a) for a, b, *_ in results if name_key(a) == name_key(b)}
    first = {name_key(name): name for name in reversed(names)}
    usual = {name: first[name_key(name)] for name in set(names).difference(known) if name_key(name) not in rivals}
    for name in sorted(name for name in usual if usual[name] != name):
        warn(f"{name!r} is read as {usual[name]!r}.")
    return [Games(usual.get(a, a), usual.get(b, b), outcome, times, score) for a, b, outcome, times, score in results]


def _read_file(path: Path, renames: Mapping[str, str]) -> tuple[Iterable[Games], Sequence[str]]:
    """Its games, and its header if it is a table. The contents tell the format."""
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(microrts.SQLITE_START)) == microrts.SQLITE_START:
                return microrts.read_league_database(path), ()
    open_text = text_opener(path)
    if pgn.is_pgn(path, open_text):
        return pgn.read_pgn(path, open_text), ()
    if is_json(path, open_text):
        readings, unit = [list(json_lines(path, open_text)).__iter__], "record"
    elif microrts.is_tournament(open_text):
        return microrts.read_tournament(path, open_text), ()
    else:
        readings, unit = csv_readings(path, open_text), "line"

    def read_header(cells: list[str]) -> tuple[list[str], Sequence[str]]:
        form = forms.form_of(header := forms.our_names(cells, renames), renames)
        return header, form.columns if form else ()

    table = find_table(path, readings, read_header, _FIX, unit)
    return games_in(table, renames), table.header


def read_all_results(paths: Sequence[Path], known: Iterable[str] = (), columns: Sequence[str] = ()) -> list[Games]:
    """`known` are the other players, and `columns` the words of --results-columns."""
    renames, results = forms.parse_renames(columns), list[Games]()
    unused = {ours for ours, theirs in renames.items() if theirs} - {"mirrored"}
    for path in paths:
        lazy_games, header = _read_file(path, renames)
        found = list(lazy_games)
        if alone := sum(games.times for games in found if games.player == games.opponent):
            warn(f"Games of a player against itself are left out. {path} has {alone:,}.")
        found = [games for games in found if games.player != games.opponent]
        require(found, f"{path} has no results. Add a row for each pair, or for each finished game.")
        results, unused = results + found, unused.difference(header)
    for ours in sorted(unused):
        raise UserError(f"No table in --results has a column {renames[ours]!r}. Mend --results-columns.")
    players = {name for games in results for name in games[:2]}
    require(len(players) <= MAX_PLAYERS, f"--results has more than {MAX_PLAYERS:,} players. Use fewer files.")
    return _spelt_alike(results, known)


def read_anchors(source: str, games: Iterable[Game] = ()) -> dict[str, Rating]:
    """One of these games' published tables by name, or any file with name, mu and sigma, such as a leaderboard."""
    published = {name: table for game in games for name, table in game.published_anchors.items()}
    if source in published:
        return {bot: Rating(*rating) for bot, rating in published[source].items()}
    path = Path(source).expanduser()
    if not path.exists() and (hint := did_you_mean(source, published)):
        raise UserError(f"There is no file at {source}.{hint}")
    anchors: dict[str, Rating] = {}
    for row in ratings_without_sums(list(read_table(path, ("name", "mu", "sigma")))):
        name, rating = row.name("name"), Rating(row.number("mu"), row.number("sigma"))
        if anchors.setdefault(name, rating) != rating:
            raise row.error(f"{name!r} already has another rating. Keep one row for it.")
        if not (abs(rating.mu) <= 500 and 0 <= rating.sigma <= 100):
            raise row.error("mu must lie within 500 of zero, and sigma from 0 to 100. Use TrueSkill's usual scale.")
    require(anchors, f"{path} has a header but no ratings. Add a row for each anchor.")
    return anchors
