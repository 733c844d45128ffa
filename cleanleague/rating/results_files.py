"""Results and ratings that were made elsewhere."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cleanleague.games.interface import Game
from cleanleague.rating.fit import Rating
from cleanleague.rating.formats import Games, microrts, pgn
from cleanleague.rating.formats.forms import COLUMNS, forms_for, parse_renames
from cleanleague.rating.formats.rows import games_in
from cleanleague.rating.formats.totals import ratings_without_totals
from cleanleague.storage.tables import find_table, read_table, text_opener
from cleanleague.util.errors import UserError, did_you_mean, require, warn
from cleanleague.util.limits import MAX_PLAYERS


def _warn_of_look_alikes(known: Iterable[str], results: Iterable[Games]) -> None:
    """Two names that differ only in case or width may well be one player."""

    def look(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().rstrip(".")

    first_seen = {look(name): name for name in known}
    for name, source in ((name, games.source) for games in results for name in games[:2]):
        if (other := first_seen.setdefault(look(name), name)) != name:
            warn(f"{source}: {name!r} and {other!r} count as two players. If they are one, spell them alike.")
            return


def _without_self_play(path: Path, lazy_results: Iterable[Games]) -> list[Games]:
    """Tournament programs let a player meet itself, which says nothing of its strength."""
    results = list(lazy_results)
    if alone := sum(games.times for games in results if games.player == games.opponent):
        warn(f"Left out {alone:,} games of {path} in which a player meets itself.")
    return [games for games in results if games.player != games.opponent]


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(microrts.SQLITE_START)) == microrts.SQLITE_START


def _read_file(path: Path, renames: Mapping[str, str]) -> tuple[list[Games], set[str]]:
    """Its games, and the keys of `renames` that it had a column for. The contents tell the format."""
    if _is_database(path):
        return _without_self_play(path, microrts.read_league_database(path)), set()
    open_text = text_opener(path)
    if pgn.is_pgn(path, open_text):
        return _without_self_play(path, pgn.read_pgn(path, open_text)), set()
    if microrts.is_tournament(open_text):
        return _without_self_play(path, microrts.read_tournament(path, open_text)), set()
    table = find_table(path, open_text, forms_for(renames), COLUMNS, renames, "--results-columns")
    results = list(games_in(table.rows, table.form))
    for games in results:  # In a table that someone may have typed, it is more likely a slip.
        require(
            games.player != games.opponent or table.form[0] in ("model_a", "left"),
            f"{games.source}: {games.player!r} plays itself, which says nothing of its strength. Delete the row.",
        )
    return _without_self_play(path, results), renames.keys() & set(table.header)


def read_all_results(paths: Sequence[Path], known: Iterable[str] = (), columns: Sequence[str] = ()) -> list[Games]:
    """`known` are the other players, and `columns` the words of --results-columns."""
    renames, results = parse_renames(columns), list[Games]()
    unused, names = {ours for ours, theirs in renames.items() if theirs}, dict.fromkeys(known)
    for path in paths:
        found, used = _read_file(path, renames)
        require(found, f"{path} has no results. Add a row for each pair, or for each finished game.")
        _warn_of_look_alikes(names, found)
        names |= dict.fromkeys(name for games in found for name in games[:2])
        require(len(names) <= MAX_PLAYERS, f"With {path} there are more than {MAX_PLAYERS:,} players. Use fewer.")
        results, unused = results + found, unused - used
    for ours in sorted(unused):
        raise UserError(f"No table in --results has a column {renames[ours]!r}. Mend --results-columns.")
    return results


def read_results(path: Path, known: Iterable[str] = ()) -> Iterator[tuple[str, str, int, int]]:
    """Player, opponent, outcome and count. Every row counts, however alike two are. `known` are other players."""
    return (games[:4] for games in read_all_results([path], known))


def read_anchors(source: str, games: Iterable[Game] = ()) -> dict[str, Rating]:
    """One of these games' published tables by name, or any file with name, mu and sigma, such as a leaderboard."""
    published = {name: table for game in games for name, table in game.published_anchors.items()}
    if source in published:
        return {bot: Rating(*rating) for bot, rating in published[source].items()}
    path = Path(source).expanduser()
    if not path.exists() and (hint := did_you_mean(source, published)):
        raise UserError(f"There is no file at {source}.{hint}")
    anchors: dict[str, Rating] = {}
    for row in ratings_without_totals(list(read_table(path, [("name", "mu", "sigma")])[1])):
        name, rating = row.name("name"), Rating(row.number("mu"), row.number("sigma"))
        if anchors.setdefault(name, rating) != rating:
            raise row.error(f"{name!r} already has another rating. Keep one row for it.")
        if not (abs(rating.mu) <= 500 and 0 <= rating.sigma <= 100):
            raise row.error("mu must lie within 500 of zero, and sigma from 0 to 100. Use TrueSkill's usual scale.")
    require(anchors, f"{path} has a header but no ratings. Add a row for each anchor.")
    return anchors
