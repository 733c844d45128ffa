"""A batched Game of the user's own."""

import pickle
from collections import Counter

import pytest
from helpers import TINY, import_file, train
from test_examples import block

import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.util.errors import UserError


def nim(*changes):
    source = block("own-game.md", "A batched game", "python")
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    import_file("fast_nim.py", source)
    return load_game("fast_nim:Nim")


def test_the_random_bot_plays_legal_moves_evenly_and_repeats_with_its_seed():
    game = nim(("10 + seed % 11", "2"))  # Taking both stones wins, and taking one loses.
    matches = both_seats(game, "random", "random", 200, seed=1)[:200]
    rows = play_matches(game, {}, matches)
    counts = Counter((row.outcome, row.ticks) for row in rows)
    assert counts.keys() == {(1, 1), (-1, 2)} and 70 < counts[1, 1] < 130
    assert play_matches(pickle.loads(pickle.dumps(game)), {}, matches[::-1]) == rows[::-1]


def test_an_edit_to_the_rules_keeps_its_games_apart():
    assert nim().settings != nim(("10 + seed", "9 + seed")).settings


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("np.eye(21)[stones]", "np.eye(22)[stones]"), r"`obs` the shape \(\d, 22\), where \(\d, 21\) is needed"),
        (("np.eye(21)[stones]", "np.eye(21)[stones] * np.nan"), "NaN or infinity in `obs`"),
        (("self.moves[self.live] % 2", "self.moves[self.live]"), "seats 0 and 1"),
        (("1 if self.moves[game] % 2 else -1", "2"), "1, 0 or -1"),
        (("self.stones > 0", "self.stones >= 0"), "has finished"),
        (("finished, mask", "finished, ticks=0.5, mask"), "int32, cannot hold"),
        (("spaces.Discrete(3)", "spaces.Discrete(3, start=1)"), "start at 0"),
        (("class Nim(Game):", "class Nim(Game):\n    bots = {'top': max}"), r"Bot\(random"),
        (("class Nim(Game):", "BOTS = {'top': max}\nclass Nim(Game):"), "BOTS is for PettingZoo"),
        (("def make_batch", "def new_batch"), "lacks make_batch"),
    ],
)
def test_a_slip_in_the_game_is_named(change, message):
    with pytest.raises(UserError, match=message):
        nim(change)
        train(ppo_selfplay, f"--env-id fast_nim:Nim {TINY} --total-timesteps 1000")


def test_action_repeat_is_refused_unless_the_game_claims_it():
    nim()
    with pytest.raises(UserError, match="--action-repeat"):
        train(ppo_selfplay, "--env-id fast_nim:Nim --action-repeat 2")


def test_a_bot_that_the_batch_does_not_play_is_refused():
    game = nim(
        ("import Game", "import Bot, Game"), ("class Nim(Game):", "class Nim(Game):\n    bots = {'top': Bot(False)}")
    )
    with pytest.raises(UserError, match="a seat that one of its bots holds"):
        play_matches(game, {}, both_seats(game, "top", "random", 1, seed=1))
