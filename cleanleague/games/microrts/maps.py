"""Finds, reads and checks map files. The engine only ever gets the numbers."""

import codecs
import dataclasses
import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from cleanleague.games.microrts.engine import engine_folder
from cleanleague.games.microrts.layout import RESOURCE, UNIT_TYPES
from cleanleague.util.errors import UserError, did_you_mean, require
from cleanleague.util.files import encoding_of

MAX_FILE_BYTES = 4 << 20
MAX_SIDE = 255
MAX_UNITS = 2000
MAX_AMOUNT = 1_000_000

# The open maps of the IEEE CoG microRTS competition, and the tick at which it calls a game on each a draw.
COMPETITION_TICKS = {
    "basesWorkers8x8A": 3000,
    "FourBasesWorkers8x8": 3000,
    "NoWhereToRun9x8": 4000,
    "basesWorkers16x16A": 4000,
    "TwoBasesBarracks16x16": 4000,
    "DoubleGame24x24": 5000,
    "BWDistantResources32x32": 6000,
    "(4)BloodBath.scmB": 8000,
}
MAP_SETS = {"competition": tuple(COMPETITION_TICKS)[:-1], "competition-all": tuple(COMPETITION_TICKS)}
USUAL_TICKS = 5000


class Unit(NamedTuple):
    id: int
    type: int
    player: int
    x: int
    y: int
    resources: int
    hit_points: int


@dataclass(frozen=True)
class Map:
    width: int
    height: int
    walls: bytes  # A 0 or 1 for each cell, in reading order.
    stocks: tuple[int, ...]
    units: tuple[Unit, ...]
    source: bytes = field(default=b"", repr=False)  # The file, if it is the user's own.

    @property
    def key(self) -> str:
        """Equal for two maps exactly when they play alike."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    @property
    def max_units(self) -> int:
        """Every new unit costs at least one resource, and needs a cell."""
        resources = sum(self.stocks) + sum(unit.resources for unit in self.units)
        return min(len(self.units) + resources, self.walls.count(0))

    @property
    def max_ticks(self) -> int:
        """Its own tick cap: the competition's for one of its maps, and otherwise more only for a large one."""
        side = max(self.width, self.height)
        by_size = USUAL_TICKS if side <= 24 else 6000 if side <= 32 else 8000 if side <= 64 else 12_000
        return _competition_ticks().get(self.key, by_size)

    @property
    def flips(self) -> tuple[bool, bool]:
        """Whether seat 1 mirrors x and y: by the map's symmetry, or else to start as near seat 0's place as it can."""
        walls = np.frombuffer(self.walls, np.uint8).reshape(self.height, self.width)
        seen_by_0 = {(unit.x, unit.y, unit.type, unit.player) for unit in self.units}

        def mismatch(flips: tuple[bool, bool]) -> tuple[bool, float]:
            xs, ys = range(self.width)[:: 1 - 2 * flips[0]], range(self.height)[:: 1 - 2 * flips[1]]
            seen_by_1 = {(xs[x], ys[y], kind, (1, 0, -1)[player]) for x, y, kind, player in seen_by_0}
            homes = [np.mean([unit[:2] for unit in seen if unit[3] == 0], axis=0) for seen in (seen_by_0, seen_by_1)]
            symmetric = seen_by_0 == seen_by_1 and np.array_equal(walls, walls[np.ix_(ys, xs)])
            return not symmetric, round(float(np.abs(homes[0] - homes[1]).sum()), 6)

        return min([(True, True), (True, False), (False, True), (False, False)], key=mismatch)


@functools.cache
def _competition_ticks() -> dict[str, int]:
    """By content, so that a copy of a map plays as the map does."""
    return {_load_built_in(name).key: ticks for name, ticks in COMPETITION_TICKS.items()}


def without_sets(words: Iterable[str]) -> tuple[str, ...]:
    """A set's name gives way to its maps, unless there is a file of that name."""
    return tuple(each for word in words for each in ((word,) if Path(word).is_file() else MAP_SETS.get(word, (word,))))


def short_name(word: str) -> str:
    return Path(word).name.removesuffix(".xml")


def load_map(word: str) -> Map:
    """`word` is a file, or one of the engine's maps by its name or by MicroRTS-Py's path for it."""
    path = Path(word).expanduser()
    if path.is_file():
        return dataclasses.replace(read_map(path), source=path.read_bytes())
    require(not path.is_dir(), f"{word} is a folder. List the map files in it.")
    return _load_built_in(word)


def _load_built_in(word: str) -> Map:
    path = Path(word)
    built_in = sorted(engine_folder().glob("maps/**/*.xml"))
    for file in built_in:
        if not path.is_absolute() and file.as_posix().endswith(f"/{path.as_posix().removesuffix('.xml')}.xml"):
            return read_map(file, "Choose another")
    hint = did_you_mean(short_name(word), [*MAP_SETS, *(short_name(file.name) for file in built_in)])
    raise UserError(f"{word!r} is neither a file nor a built-in map.{hint} Those are in {engine_folder() / 'maps'}.")


def read_map(path: Path, advice: str = "Mend it, or choose another") -> Map:
    try:
        require(path.stat().st_size <= MAX_FILE_BYTES, f"it is larger than {MAX_FILE_BYTES >> 20} MB")
        return _read_root(ElementTree.fromstring(_text_of(path.read_bytes()), forbid_dtd=True))
    except (ValueError, ElementTree.ParseError) as error:
        reason = "it has a DOCTYPE, which no map needs" if "DTD" in type(error).__name__ else error
        raise UserError(f"{path} cannot be played as a map: {reason}. {advice}.") from None


def _text_of(content: bytes) -> str:
    """Editors change the encoding without changing the declaration, and all that matters in a map is ASCII."""
    content = content.removeprefix(codecs.BOM_UTF8)  # It is a declaration too, and no more to be trusted.
    if not (encoding := encoding_of(content)):
        raise UserError("it is not text")
    return content.decode(encoding, errors="replace").strip()


def _number(element: Element, name: str, lowest: int, highest: int) -> int:
    text = element.get(name, "").strip()
    is_whole = text.isascii() and text.removeprefix("-").isdigit() and len(text) < 20
    require(
        is_whole and lowest <= int(text) <= highest,
        f"<{element.tag}> has {name}={text[:20]!r}, where a whole number from {lowest} to {highest} belongs",
    )
    return int(text)


def _read_root(root: Element) -> Map:
    require(root.tag == "rts.PhysicalGameState", f"it starts with <{root.tag}>, not <rts.PhysicalGameState>")
    width, height = (_number(root, side, 1, MAX_SIDE) for side in ("width", "height"))
    terrain = "".join(root.findtext("terrain", "").split())
    require(set(terrain) <= {"0", "1"}, "<terrain> may hold only 0 for a free cell and 1 for a wall")
    require(len(terrain) == width * height, f"<terrain> has {len(terrain)} cells, not {width} x {height}")
    walls = bytes(map(int, terrain))

    players = sorted(
        (_number(p, "ID", 0, 1), _number(p, "resources", 0, MAX_AMOUNT)) for p in root.findall("players/*")
    )
    require([seat for seat, _ in players] == [0, 1], "<players> must list player 0 and player 1, once each")

    elements = root.findall("units/*")
    require(len(elements) <= MAX_UNITS, f"it has more than {MAX_UNITS} units")
    units = [_read_unit(element, width, height) for element in elements]
    taken = set()
    for unit in units:
        require(not walls[unit.y * width + unit.x], f"the unit at x={unit.x}, y={unit.y} stands in a wall")
        require((unit.x, unit.y) not in taken, f"two units stand at x={unit.x}, y={unit.y}")
        taken.add((unit.x, unit.y))
    for seat in range(2):
        require(any(unit.player == seat for unit in units), f"player {seat} has no units")
    if len({unit.id for unit in units}) < len(units):  # Bots tell units apart by these.
        units = [unit._replace(id=number) for number, unit in enumerate(units)]
    return Map(width, height, walls, tuple(stock for _, stock in players), tuple(units))


def _read_unit(element: Element, width: int, height: int) -> Unit:
    name = element.get("type", "").strip()
    require(name in UNIT_TYPES, f"a unit has type={name[:20]!r}, and the types are {', '.join(UNIT_TYPES)}")
    kind = UNIT_TYPES.index(name)
    return Unit(
        _number(element, "ID", 0, 2**31 - 1),
        kind,
        _number(element, "player", *((-1, -1) if kind == RESOURCE else (0, 1))),
        _number(element, "x", 0, width - 1),
        _number(element, "y", 0, height - 1),
        _number(element, "resources", int(kind == RESOURCE), MAX_AMOUNT),
        _number(element, "hitpoints", 1, MAX_AMOUNT),
    )
