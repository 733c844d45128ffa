"""Plays random games of a user's plain class, to find its faults and what it does not declare."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cleanleague.games.plain.checked import CheckedPosition
from cleanleague.games.positions import CHANCE, chance_outcome
from cleanleague.util.errors import UserError, require

MAX_GAMES, ENOUGH_MOVES, MAX_MOVES = 40, 1_500, 20_000  # The last is for one game.
MAX_NUMBERS = 100_000
FORKS = 4  # In each game.
NewGame = Callable[[], CheckedPosition]
View = tuple[Any, ...]  # The mover, its observation and its legal actions. At the end, it is the returns alone.


class Findings(NamedTuple):
    shape: tuple[int, ...]  # Of an observation.
    num_seats: int
    mean_moves: float
    has_chance: bool
    is_repeatable: bool  # Whether the same moves and chance outcomes always give the same game.
    hides_something: bool


def _view(position: CheckedPosition) -> View:
    if position.is_terminal():
        return (position.returns(),)
    if (mover := position.current_player()) == CHANCE:
        return mover, position.chance_outcomes(), [outcome for outcome, _ in position.chance_outcomes()]
    obs, legal = np.asarray(position.observation_tensor(mover), np.float32), position.legal_actions()
    require(np.isfinite(obs).all(), "its observation_tensor() holds NaN, None or infinity. Give only finite numbers")
    for action in legal:
        require(
            isinstance(action, int | np.integer)
            and not isinstance(action, bool)
            and 0 <= action < position.own.num_actions,
            f"its legal_actions() lists {action!r}. List whole numbers from 0 to num_actions - 1, and not flags",
        )
    require(len({*legal}) == len(legal), "its legal_actions() lists an action twice. List their numbers, and not flags")
    return mover, (obs.shape, (obs + 0).tobytes()), sorted(legal)


def _apply(position: CheckedPosition, action: int) -> None:
    try:
        position.apply_action(action)
    except Exception as error:
        raise UserError(
            f"its apply_action({action}) raised {error!r}, though that action was legal. Mend it"
        ) from error


def _random_game(position: CheckedPosition, dice: random.Random) -> tuple[list[int], list[View]]:
    moves, views = list[int](), [_view(position)]
    while len(view := views[-1]) > 1:
        require(len(moves) < MAX_MOVES, f"a random game has not ended after {MAX_MOVES:,} moves. Give it a move limit")
        moves.append(chance_outcome(view[1], dice.random()) if view[0] == CHANCE else dice.choice(view[2]))
        _apply(position, moves[-1])
        views.append(_view(position))
    return moves, views


def _replay(position: CheckedPosition, moves: Sequence[int]) -> Iterator[View]:
    """The view before each move and after the last, for as long as the moves are legal."""
    yield (view := _view(position))
    for move in moves:
        if len(view) == 1 or move not in view[2]:
            return
        _apply(position, move)
        yield (view := _view(position))


def _looks_alike_but_differs(one: Sequence[View], other: Sequence[View]) -> bool:
    """Whether two games that look the same to a mover at some point go on differently under the same moves."""
    pairs = itertools.dropwhile(lambda pair: pair[0] != pair[1] or pair[0][0] == CHANCE, zip(one, other, strict=False))
    return any(own != others for own, others in pairs)


def _try_forks(new_game: NewGame, moves: list[int], views: list[View], dice: random.Random) -> bool:
    """Checks `clone`, and returns whether another move or chance outcome has gone unseen by a player."""
    hides = False
    for turn in {0, *(dice.randrange(len(moves)) for _ in range(FORKS - 1))}:
        position = new_game()
        for move in moves[:turn]:
            position.apply_action(move)
        twin, fork = position.clone(), position.clone()
        is_whole = list(_replay(twin, moves[turn:])) == views[turn:]
        require(is_whole, "its clone() does not play on as the original does. Copy every attribute")
        require(
            _view(fork) == views[turn] and list(_replay(position, moves[turn:])) == views[turn:],
            "its clone() shares state with the original, which changed when the copy was played. Copy each list, "
            "dict and array in it, or delete clone() to get a deep copy",
        )
        _apply(fork, dice.choice(views[turn][2]))
        hides |= _looks_alike_but_differs(views[turn + 1 :], list(_replay(fork, moves[turn + 1 :])))
    return hides


def find_out(new_game: NewGame) -> Findings:
    """Its dice are fixed, so that every process finds the same."""
    dice, bystander, games = random.Random(0), new_game(), list[tuple[list[int], list[View]]]()
    untouched = _view(bystander)
    while len(games) < MAX_GAMES and sum(len(moves) for moves, _ in games) < ENOUGH_MOVES:
        games.append(_random_game(new_game(), dice))
        require(_view(bystander) == untouched, "playing one game has changed another. Make its board in __init__")
    seen = [view for _, views in games for view in views[:-1] if view[0] != CHANCE]
    require(seen and all(moves for moves, _ in games), "a new game is over before anyone has moved. Mend is_terminal()")
    shape, *other_shapes = {view[1][0] for view in seen}
    num_seats, *other_counts = {len(views[-1][0]) for _, views in games}
    require(not other_shapes, "its observation_tensor() changes shape. Pad it to one shape")
    require(
        0 < len(shape) <= 3 and 0 < np.prod(shape) <= MAX_NUMBERS,
        f"its observation_tensor() has the shape {shape}. Give it 1 to {MAX_NUMBERS:,} numbers on up to three axes",
    )
    require(
        not other_counts and max(view[0] for view in seen) < num_seats,
        "its returns() does not list a number for each current_player(). Number the players from 0",
    )
    is_repeatable = all(list(_replay(new_game(), moves)) == views for moves, views in games)
    hides = not is_repeatable or any([_try_forks(new_game, *game, dice) for game in games])  # noqa: C419
    has_chance = not is_repeatable or len(seen) < sum(len(moves) for moves, _ in games)
    return Findings(shape, num_seats, len(seen) / len(games), has_chance, is_repeatable, hides)
