"""Plays random games of a user's plain class, to find its faults and what it does not declare."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cleanleague.games.plain.checked import CheckedPosition
from cleanleague.games.positions import CHANCE, chance_outcome
from cleanleague.util.errors import UserError, require

MAX_GAMES, ENOUGH_MOVES, MAX_MOVES = 40, 1_500, 20_000  # The last is for one game.
MAX_NUMBERS = 100_000
FORKS = 5  # Of each kind, in each game.
NewGame = Callable[[], CheckedPosition]
View = tuple[Any, ...]  # The mover, its observation and its legal actions. At the end, it is the returns alone.


class Findings(NamedTuple):
    shape: tuple[int, ...]  # Of an observation.
    num_seats: int
    mean_moves: float
    has_chance: bool
    is_repeatable: bool  # Whether the same moves and chance outcomes always give the same game.
    hides_something: bool
    pays_in_sizes: bool


def _view(position: CheckedPosition) -> View:
    if position.is_terminal():
        return (position.returns(),)
    if (mover := position.current_player()) == CHANCE:
        return mover, position.chance_outcomes(), [outcome for outcome, _ in position.chance_outcomes()]
    try:
        obs = np.asarray(position.observation_tensor(mover), np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"its observation_tensor(player) gives no array of numbers ({error}). Mend it") from error
    legal = position.legal_actions()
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
        answer = position.apply_action(action)
    except Exception as error:
        raise UserError(
            f"its apply_action({action}) raised {error!r}, though that action was legal. Mend it"
        ) from error
    is_new = type(answer) is type(position.own) and answer is not position.own
    require(not is_new, "its apply_action() returns a new position. Have it change the position in place")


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


def _goes_unseen(one: Sequence[View], other: Sequence[View]) -> bool:
    """Whether two games look the same to a player at its first turn in them, and then differ under the same moves."""
    has_moved = {CHANCE}
    for turn, (own, others) in enumerate(zip(one[:-1], other, strict=False)):
        if own == others and own[0] not in has_moved:
            return one[turn : len(other)] != other[turn:]
        has_moved.add(own[0])
    return False


def _after(new_game: NewGame, moves: Sequence[int]) -> CheckedPosition:
    position = new_game()
    for move in moves:
        position.apply_action(move)
    return position


def _hides_a_move(new_game: NewGame, moves: list[int], views: list[View], dice: random.Random) -> bool:
    """Tries another move or chance outcome: at the start, where cards are dealt, and at some later turns."""
    choices = [turn for turn, view in enumerate(views[:-1]) if len(view[2]) > 1]
    rolls = [turn for turn in choices if views[turn][0] == CHANCE]
    for turn in {*choices[:FORKS], *rolls[:FORKS], *dice.sample(choices, min(FORKS, len(choices)))}:
        fork = _after(new_game, [*moves[:turn], dice.choice([each for each in views[turn][2] if each != moves[turn]])])
        if _goes_unseen(views[turn + 1 :], list(_replay(fork, moves[turn + 1 :]))):
            return True
    return False


def _check_clone(position: CheckedPosition, moves: list[int], views: list[View] | None, dice: random.Random) -> None:
    """`views` are those that `moves` lead to from this position, or None if the game does not repeat."""
    before, twin = _view(position), position.clone()
    if views:
        require(
            list(_replay(twin, moves)) == views,
            "its clone() does not play on as the original does. Copy every attribute",
        )
    else:
        _random_game(twin, dice)
    require(
        _view(position) == before and (not views or list(_replay(position, moves)) == views),
        "its clone() shares state with the original, which changed when the copy was played. Copy each list, "
        "dict and array in it, or delete clone() to get a deep copy",
    )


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
    for moves, views in games:
        for turn in {0, dice.randrange(len(moves)) * is_repeatable}:
            _check_clone(_after(new_game, moves[:turn]), moves[turn:], views[turn:] if is_repeatable else None, dice)
    hides = not is_repeatable or any(_hides_a_move(new_game, *game, dice) for game in games)
    returns = np.array([views[-1][0] for _, views in games])
    gaps = {*np.ptp(returns, axis=1).round(9)} - {0}
    require(
        gaps or not np.ptp(returns),
        "its players always get equal returns(), so none has an opponent. Pay the winner more",
    )
    has_chance = not is_repeatable or len(seen) < sum(len(moves) for moves, _ in games)
    return Findings(shape, num_seats, len(seen) / len(games), has_chance, is_repeatable, hides, len(gaps) > 1)
