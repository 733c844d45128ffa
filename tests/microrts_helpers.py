from pathlib import Path

import numpy as np
import torch

from cleanleague.games import load_game
from cleanleague.games.interface import Seat
from cleanleague.games.microrts import layout, planes
from cleanleague.games.traits import GameOptions
from cleanleague.networks import new_network
from cleanleague.storage.checkpoints import Checkpoint, copy_weights

CALLER, CLASSIC = Seat(), Seat(classic=True)
FIRST_FLAGS = np.cumsum((0, *layout.PART_SIZES))
UP, RIGHT, DOWN, LEFT = range(4)


def microrts(*maps, **options):
    return load_game("microrts", GameOptions(tuple(map(str, maps)), **options))


def to_planes(obs, terrain, visibility):
    """[row, y, x, plane], for rows of one map size."""
    empty, changes, places = planes.changes_from_empty(obs, terrain, visibility)
    dense = np.tile(empty, (len(obs), *layout.cells_of(obs[0]).shape, 1))
    np.add.at(dense, tuple(places), changes)
    return dense


def to_cells(obs, by_unit):
    """Spread one row's flags or actions over the map, as [cell, value]. Empty cells get zeros."""
    units, (height, width) = layout.units_of(obs).astype(np.int64), layout.cells_of(obs).shape
    by_cell = np.zeros((height * width, by_unit.shape[1]), np.int64)
    by_cell[units[:, layout.Y] * width + units[:, layout.X]] = by_unit[: len(units)]
    return by_cell


def begin(game, seats, seed=0):
    batch = game.make_batch(1)
    batch.start(0, tuple(Seat(seat) if isinstance(seat, str) else seat for seat in seats), seed)
    return batch


def write_map(path, *rows, stocks=(5, 5)):
    """Capitals are seat 0's: B base, K barracks, W worker, L light, R ranged. $ is a pile and # a wall."""
    kinds = {"b": ("Base", 10), "k": ("Barracks", 4), "w": ("Worker", 1), "l": ("Light", 4), "r": ("Ranged", 1)}
    units = []
    for y, row in enumerate(rows):
        for x, sign in enumerate(row):
            if sign not in ".#":
                kind, hit_points = kinds.get(sign.lower(), ("Resource", 1))
                player, resources = (-1, 20) if sign == "$" else (int(sign.islower()), 0)
                units.append(
                    f'<rts.units.Unit type="{kind}" ID="{len(units)}" player="{player}" x="{x}" y="{y}" '
                    f'resources="{resources}" hitpoints="{hit_points}"/>'
                )
    terrain = "".join("01"[sign == "#"] for row in rows for sign in row)
    players = "".join(f'<rts.Player ID="{seat}" resources="{stock}"/>' for seat, stock in enumerate(stocks))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(
        f'<rts.PhysicalGameState width="{len(rows[0])}" height="{len(rows)}">\n<terrain>{terrain}</terrain>\n'
        f"<players>{players}</players>\n<units>\n" + "\n".join(units) + "\n</units>\n</rts.PhysicalGameState>\n"
    )
    return Path(path)


def random_actions(mask, rng):
    """A legal value for every part, with waiting and walking less likely than the rest."""
    flags = layout.flags_of(mask)
    scores = flags * (0.01 + rng.random(flags.shape))
    scores[..., :2] *= 0.6
    return np.stack([part.argmax(-1) for part in np.split(scores, FIRST_FLAGS[1:-1], -1)], -1).astype(np.uint8)


def order(ready, *orders):
    """Each order is a row, the unit's x and y as that row sees them, a type, and a direction or target."""
    actions = np.zeros((*ready.mask.shape[:2], 7), np.uint8)
    for row, x, y, kind, value, *product in orders:
        action = actions[row, slot_at(ready.obs[row], x, y)]
        action[0], action[6 if kind == layout.ATTACK else kind], action[5] = kind, value, sum(product)
    return actions


def slot_at(obs, x, y):
    return layout.units_of(obs)[:, :2].tolist().index([x, y])


def legal(ready, row, x, y, part):
    flags = layout.flags_of(ready.mask[row, slot_at(ready.obs[row], x, y)])
    return np.flatnonzero(flags[FIRST_FLAGS[part] : FIRST_FLAGS[part + 1]]).tolist()


def play_out(batch, rng=None):
    """Returns the result, and a copy of every batch of rows."""
    seen, rng = [], rng or np.random.default_rng(0)
    while not (ready := batch.recv()).finished:
        seen.append(ready._replace(obs=ready.obs.copy(), mask=ready.mask.copy()))
        batch.send(random_actions(ready.mask, rng))
    return ready.finished[0], seen


def fresh_network(game, agent, seed=0):
    torch.manual_seed(seed)
    return new_network(game, agent, (16, 16))


def save_agent(path, agent="gridnet-compact", seed=0, greedy=False, **options):
    game = microrts(**options)
    network = fresh_network(game, agent, seed)
    style = (agent, network.config, 1, greedy, "main", seed, False, game.conditions)
    Checkpoint(copy_weights(network), "microrts", *style).save(Path(path))
    return network
