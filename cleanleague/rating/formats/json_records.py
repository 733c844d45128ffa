"""JSON and JSON Lines, as the lines of a table."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cleanleague.storage.tables import THOUSANDS, Lines, OpenText
from cleanleague.util.errors import reading_file, require

_NEXT_VALUE = re.compile(r"[^\s,\ufeff\x1a]")
_PAIRED = {"players": ("player", "opponent"), "scores": ("player_score", "opponent_score")}


def is_json(path: Path, open_text: OpenText) -> bool:
    return path.suffix.lower() in (".json", ".jsonl") or bool(re.match(r'\s*\[?\s*\{\s*"', open_text().read(999)))


def _records(text: str) -> Iterator[Any]:
    """Records may follow one another, stand in a list, or stand in the only list of records that an object has."""
    # A fourth decimal tells the reader of cells that 1.234 is no thousand.
    decoder = json.JSONDecoder(parse_float=lambda text: text + "0" * bool(THOUSANDS.fullmatch(text.lstrip("-"))))
    end = 0
    while start := _NEXT_VALUE.search(text, end):
        is_first, (value, end) = not end, decoder.raw_decode(text, start.start())
        if is_first and isinstance(value, dict) and not _NEXT_VALUE.search(text, end):
            lists = [each for each in value.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
            value = lists[0] if len(lists) == 1 else value
        yield from value if isinstance(value, list) else [value]


def _cells(record: Any, place: str) -> dict[str, str]:
    require(isinstance(record, dict), f'{place} is no object. Write each result as {{"player": "a", ...}}.')
    if isinstance(players := record.get("players"), list):
        require(len(players) == 2, f"{place} has {len(players)} players, but a result must have two players.")
        lists = {key: value for key, value in record.items() if isinstance(value, list) and len(value) == 2}
        for key in lists.keys() & _PAIRED.keys():
            record = dict(zip(_PAIRED[key], lists[key], strict=True)) | record
        if "ranks" in lists and all(isinstance(rank, int) for rank in lists["ranks"]):
            first, second = lists["ranks"]
            record = {"result": "win" if first < second else "loss" if first > second else "draw"} | record
    cells = {key: value.get("name") if isinstance(value, dict) else value for key, value in record.items()}
    return {key: "" if isinstance(value, list | dict | None) else str(value).strip() for key, value in cells.items()}


def json_lines(path: Path, open_text: OpenText) -> Lines:
    """The header has every key that any record has."""
    with reading_file(lambda error: f"{path} is not valid JSON ({error}). Mend it there."):
        rows = [_cells(each, f"{path}, record {n}") for n, each in enumerate(_records(open_text().read()), start=1)]
    yield 0, (header := list(dict.fromkeys(key for row in rows for key in row)))
    yield from ((number, [row.get(key, "") for key in header]) for number, row in enumerate(rows, start=1))
