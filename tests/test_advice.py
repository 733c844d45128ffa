"""A bot's advice, in every kind of game, is what the bot would do."""

import numpy as np
import pytest

from cleanleague.games import load_game
from cleanleague.games.interface import Seat
from cleanleague.games.traits import GameOptions
from cleanleague.util.errors import UserError


def play(game, seats, seed=5, choose=None):
    """The result, with the caller's seats following their advice."""
    batch = game.make_batch(2)
    batch.start(1, seats, seed)
    while not (ready := batch.recv()).finished:
        advice = batch.advice()
        batch.send(choose(ready, advice) if choose else advice)
    return ready.finished[0][1:4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bot", "opponent"),
    [
        ("slimevolley", "baseline", "planner"),
        ("slimevolley", "random", "chaser"),
        ("tictactoe", "perfect", "random"),
        ("connect4", "search4", "block_win"),
        ("pettingzoo.classic.connect_four_v3:env", "random", "random"),
    ],
)
def test_following_the_advice_repeats_the_bots_own_game(name, bot, opponent):
    game = load_game(name)
    for seed in range(4):
        order = 1 if seed % 2 else -1
        own, advised = ((seat, Seat(opponent))[::order] for seat in (Seat(bot), Seat(adviser=bot)))
        assert play(game, advised, seed) == play(game, own, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seat", [0, 1])
def test_microrts_advice_is_legal_and_wins_as_the_bot_does(seat):
    game, order = load_game("microrts"), 1 - 2 * seat
    *_, ticks = own = play(game, (Seat("lightRushAI"), Seat("passiveAI"))[::order])
    assert play(game, (Seat(adviser="lightRushAI", classic=True), Seat("passiveAI"))[::order]) == own
    outcome, _, with_naps = play(game, (Seat(adviser="lightRushAI"), Seat("passiveAI"))[::order])
    assert (outcome, with_naps) == (order, pytest.approx(ticks, rel=0.1))


def test_a_microrts_adviser_gives_no_orders_of_its_own():
    game, advised = load_game("microrts", GameOptions(max_ticks=2000)), []
    seats = (Seat(adviser="workerRushAI"), Seat("passiveAI"))
    assert play(game, seats, choose=lambda _, advice: advised.append(advice.any()) or 0 * advice) == (0, 0, 2000)
    assert np.mean(advised) > 0.9


def test_a_game_without_advice_says_so():
    with pytest.raises(UserError, match="cannot be cloned"):
        play(load_game("duel"), (Seat(adviser="high"), Seat("low")))
