import functools
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, evaluate, save_player, train

import ppo_selfplay
import trueskill_eval
from cleanleague import load_policy
from cleanleague.games import folder_name, load_game
from cleanleague.games.interface import Seat
from cleanleague.games.traits import GameOptions
from cleanleague.games.tree_batch import TreeBatch
from cleanleague.util.errors import UserError

pyspiel = pytest.importorskip("pyspiel")

from cleanleague.games.openspiel import view  # noqa: E402
from cleanleague.games.openspiel.game import SpielGame  # noqa: E402
from cleanleague.games.openspiel.strings import parse, spell  # noqa: E402
from cleanleague.games.positions.batch import PositionBatch, Table  # noqa: E402

GOOFSPIEL = "goofspiel(imp_info=True,num_cards=3)"
REPEATED = "repeated_game(num_repetitions=3,stage_game=matrix_pd())"
SEATINGS = [(Seat(), Seat()), (Seat("random"), Seat()), (Seat(), Seat("random")), (Seat("random"), Seat("random"))]


@functools.cache
def spiel(text):
    """With no trial process."""
    return SpielGame(parse(text))


def transcript(batch, seeds, seatings=SEATINGS, choose=None):
    """Each game's rows and its result."""
    lines, results = [[] for _ in seeds], {}
    for game, seed in enumerate(seeds):
        batch.start(game, seatings[game % len(seatings)], seed)
    while len(results) < len(seeds):
        ready = batch.recv()
        results.update({result.game: result for result in ready.finished})
        for game, *row in zip(*(column.tolist() for column in ready[:-1]), strict=True):
            lines[game].append(row)
        batch.send(choose(ready) if choose else batch.advice())
        assert not batch.take_failures()
    return [(line, results[game][1:]) for game, line in enumerate(lines)]


def decisions(game, count):
    """States from random games, each with a seat that has to move."""
    seed = 0
    while count > 0:
        table, seed = Table(game.new_position(seed), seed), seed + 1
        while table.waiting and table.ticks < 40:
            for seat in table.waiting:
                yield table.state, seat
            table.step({})
            count -= 1


@pytest.mark.parametrize("text", ["kuhn_poker", "leduc_poker", "matrix_rps", GOOFSPIEL, REPEATED])
def test_the_compiled_batch_plays_the_same_games_as_the_plain_one(text):
    game, seeds = spiel(text), [*range(199), 2**63 - 1]
    compiled, plain = game.make_batch(200), PositionBatch(game, watched=False)
    assert isinstance(compiled, TreeBatch)
    played = transcript(compiled, seeds)
    assert played == transcript(plain, seeds)
    assert len({result for _, result in played}) > 2
    assert all(np.array_equal(compiled.render(index), plain.render(index)) for index in range(3))
    for batch in (compiled, plain):
        batch.start(0, SEATINGS[0], 0)
        ready = batch.recv()
        assert (ready.obs.dtype, ready.mask.dtype) == (game.observation_space.dtype, game.mask_space.dtype)
        with pytest.raises(ValueError, match="outside its mask"):
            batch.send(np.full(len(ready.game), 7))


def test_rewards_come_as_they_are_paid_and_the_score_is_half_the_lead():
    # Seat 0 defects and seat 1 cooperates, which pays 10 and 0 in each of three rounds.
    ((rows, result),) = transcript(spiel(REPEATED).make_batch(1), [0], choose=lambda ready: 1 - ready.seat)
    assert [(row[0], row[3], row[4]) for row in rows] == [(0, 0, 0), (1, 0, 0), *[(0, 10, 1), (1, 0, 1)] * 2]
    assert result == (1, 15, 3, ((10, 1, None), (0, 1, None)))


def test_chance_and_the_random_bot_follow_their_probabilities():
    game = spiel("leduc_poker")
    scores = [result[1] for _, result in transcript(game.make_batch(40_000), range(40_000), SEATINGS[3:])]
    expected = pyspiel.expected_returns(
        game.rules.game.new_initial_state(), [pyspiel.UniformRandomPolicy(game.rules.game)] * 2, -1, True
    )
    assert np.mean(scores) == pytest.approx(expected[0], abs=3 * np.std(scores) / 200)


def test_uneven_chance_is_dealt_alike_and_in_proportion():
    game = spiel("bargaining(max_num_instances=1,max_turns=3,prob_end=0.1)")
    accept_never = lambda ready: ready.mask.argmax(1)  # noqa: E731
    batches = game.make_batch(2000), PositionBatch(game, watched=False)
    assert isinstance(batches[0], TreeBatch)
    compiled, plain = (transcript(batch, range(2000), SEATINGS[:1], accept_never) for batch in batches)
    assert compiled == plain
    assert np.mean([result[2] == 2 for _, result in compiled]) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("text", ["negotiation", "backgammon", "hanabi(random_start_player=True)"])
def test_a_seed_fixes_chance_whatever_else_is_played(text):
    batch = spiel(text).make_batch(4)
    first, other, again = (transcript(batch, seeds, SEATINGS[:1]) for seeds in ([5], [6, 7], [8, 5]))
    assert first[0] == again[1] != other[0]
    assert first[0][0][0] != other[0][0][0]


@pytest.mark.parametrize(
    ("text", "action", "cell", "shape"),
    [
        ("connect_four", 1, (0, 1), (6, 7)),
        ("hex(num_rows=4,num_cols=6)", 8, (1, 2), (4, 6)),
        ("mnk(m=6,n=4,k=3)", 8, (1, 2), (4, 6)),
        ("gomoku(size=7)", 9, (1, 2), (7, 7)),
    ],
)
def test_a_move_changes_its_own_cell_of_the_board(text, action, cell, shape):
    game = spiel(text)
    state = game.rules.new_state(0)
    before, after = (game.read_original(each, None)[0] for each in (state, state.child(action)))
    assert before.shape == game.observation_space.shape and before.shape[:2] == shape
    assert np.argwhere((before != after)[..., :-1].any(2)).tolist() == [list(cell)]
    assert (abs(after - before)[..., -1] == 1).all()  # The seat.
    assert "cnn" in game.agents


def test_the_seats_of_a_simultaneous_game_can_tell_themselves_apart():
    batch = spiel("matrix_mp").make_batch(1)
    batch.start(0, SEATINGS[0], 0)
    assert batch.recv().obs.tolist() == [[0, 0], [0, 1]]


# Bridge solves each deal when it ends, which takes seconds.
@pytest.mark.parametrize("name", sorted(view.SHOWS_SEAT - {"bridge_uncontested_bidding"}))
def test_a_tensor_that_is_said_to_show_the_seat_does(name):
    game = spiel(f"{name}(game=matrix_rps())" if name.startswith("turn_based") else name)
    by_seat = [], []
    for state, seat in decisions(game, 120):
        by_seat[seat].append(game.view.tensor(state, seat))
    first, second = map(np.array, by_seat)
    assert ((first.max(0) < second.min(0)) | (second.max(0) < first.min(0))).any()


@pytest.mark.parametrize("name", sorted(view.EGOCENTRIC))
def test_a_tensor_that_is_said_to_be_egocentric_swaps_the_pieces(name):
    game = spiel(name)
    for state, _ in decisions(game, 10):
        first, second = game.view.arrange(np.array([game.view.tensor(state, seat) for seat in (0, 1)]), None)
        assert any(np.array_equal(first[..., order], second) for order in ([1, 0, 2], [0, 2, 1]))


@pytest.mark.parametrize(
    "text",
    [
        *("leduc_poker", "go(board_size=5)", "othello", "tic_tac_toe", "connect_four", "mnk(m=5,n=4)"),
        *("connect_four(egocentric_obs_tensor=True)", "hex(board_size=4)", "breakthrough(rows=6,columns=5)"),
        "misere(game=tic_tac_toe())",
    ],
)
def test_a_bare_tensor_is_read_as_its_state_is(text):
    game = spiel(text)
    for state, seat in decisions(game, 60):
        obs, mask = game.read_original(state, None)
        for given in (game.view.tensor(state, seat), obs):
            assert all(map(np.array_equal, game.read_original(given, state.legal_actions_mask()), (obs, mask)))


def test_predict_takes_a_state_or_its_tensor():
    save_player("raiser.safetensors", "openspiel/leduc_poker", action=2)
    policy, played = load_policy("raiser.safetensors"), set()
    for state, _ in decisions(spiel("leduc_poker"), 40):
        action = policy.predict(state)
        assert action == policy.predict(state.information_state_tensor(), state.legal_actions_mask())
        assert type(action) is int and action in state.legal_actions()
        assert (action == 2) == (2 in state.legal_actions())
        played.add(action == 2)
    assert played == {True, False}


def test_predict_asks_for_whatever_it_would_have_to_guess():
    leduc, pennies = spiel("leduc_poker"), spiel("matrix_mp")
    dealt, both = Table(leduc.new_position(0), 0).state, pennies.rules.new_state(0)
    for game, arguments, message in [
        (pennies, (both, None), "Both seats move"),
        (pennies, ([0.0], [1, 1]), "does not show whose"),
        (pennies, ([0.0], [1, 1], 2), "0 or 1"),
        (leduc, (dealt, None, 1), "Seat 1 does not move"),
        (leduc, (leduc.rules.new_state(0), None), "chance node"),
        (leduc, (both, None), "state is of matrix_mp"),
        (leduc, (dealt.information_state_tensor(), None), "which actions are legal"),
        (leduc, (dealt.information_state_tensor(), dealt.legal_actions()), "3 zeros and ones"),
        (leduc, (dealt.observation_tensor(), [0, 1, 1]), "30 numbers of its information_state_tensor"),
    ]:
        with pytest.raises(UserError, match=message):
            game.read_original(*arguments)
    for arguments in ((both, None, 1), ([0.0], [1, 1], 1), ([0.0, 1], [1, 1])):
        assert pennies.read_original(*arguments)[0].tolist() == [0, 1]


def test_a_watched_game_shows_every_move():
    batch, frames = spiel("tic_tac_toe").make_batch(1, watched=True), []
    batch.start(0, SEATINGS[3], 0)
    while True:
        finished = batch.recv().finished
        frames.append(batch.render(0))
        if finished:
            break
        batch.send(np.zeros(0, np.int64))
    assert len({frame.tobytes() for frame in frames}) == finished[0].ticks
    assert {frame.shape for frame in frames} == {(640, 640, 3)}


def test_returns_that_come_in_sizes_are_ranked_by_score():
    texts = ("kuhn_poker", "matrix_brps", REPEATED, "goofspiel(returns_type=point_difference)", "matrix_rps", "go")
    assert [spiel(text).rank_by for text in texts] == ["score"] * 4 + ["wins"] * 2


def test_a_game_is_normalised_unless_its_inputs_are_small_and_its_returns_known():
    for text, scale in {"leduc_poker": 0.077, "kuhn_poker": 0.5, "othello": 1}.items():
        assert (spiel(text).normalised, ppo_selfplay.Args(env_id=f"openspiel/{text}").reward_scale) == (False, scale)
    for text in ("dou_dizhu", "universal_poker"):
        assert (spiel(text).normalised, ppo_selfplay.Args(env_id=f"openspiel/{text}").reward_scale) == (True, 1)


def test_a_cooperative_game_is_warned_of(capsys):
    spiel("tiny_hanabi").prepare()
    assert "every game is a draw" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("leduc", "no OpenSpiel game called 'leduc'"),
        ("kuhn_pokre", "Did you mean 'kuhn_poker'"),
        ("go(boardsize=5)", "Did you mean 'board_size'"),
        ("go(board_size=five)", "takes a whole number"),
        ("go(komi=nan)", "cannot be nan"),
        ("go(board_size=99999999999)", "nearer to 0"),
        ("go(5)", "name=value"),
        ("go(board_size=5", "not a game string"),
        ("go(board_size=5)9", "not a game string"),
        ("go(komi=1)(board_size=5)", "brackets"),
        ("go(komi=1,komi=2)", "twice"),
        ("othello(size=4)", "has no parameters"),
        ("os:getcwd", "colon"),
        ("quoridor(board_size=5)", "shows no walls"),
        ("misere(game=quoridor())", "shows no walls"),
        ("catch", "has 1 player,"),
        ("crazy_eights(players=11)", "Set players=2"),
        ("coordinated_mp", "no information-state tensor"),
        ("mfg_garnet", "mean-field"),
        ("negotiation(rng_seed=3)", "--seed"),
        ("efg_game(filename=mine.efg)", "reads files"),
        ("misere(game=nfg_game(filename=mine.nfg))", "reads files"),
        ("bargaining(instances_file=mine.txt)", "may name a file"),
        ("misere(game=" * 9 + "go" + ")" * 9, "nested too deeply"),
    ],
)
def test_a_bad_game_string_gets_one_message(text, message, capfd):
    with pytest.raises(UserError, match=message):
        load_game(f"openspiel/{text}")
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("goofspiel(players=11)", "has 11 players"),
        ("misere", "Missing parameter game"),
        ("goofspiel(points_order=sideways)", "OpenSpiel says"),
        ("go(board_size=100)", "cannot be played"),
        ("pig(winscore=50000,horizon=2)", "150,003 numbers"),
        ("mnk(m=40000,n=40000)", "MB of memory"),
    ],
)
def test_parameters_that_openspiel_cannot_take_get_one_message(text, message, capfd):
    with pytest.raises(UserError, match=message):
        load_game(f"openspiel/{text}")
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_a_trial_that_takes_too_long_is_stopped(monkeypatch):
    monkeypatch.setattr("cleanleague.games.openspiel.trial.MAX_SECONDS", 0)
    with pytest.raises(UserError, match="took over 0 seconds"):
        load_game("openspiel/mnk(m=300,n=300)")


def test_the_missing_extra_and_options_of_other_games_are_named(monkeypatch):
    with pytest.raises(UserError, match="no maps"):
        load_game("openspiel/kuhn_poker", GameOptions(partial_obs=True))
    monkeypatch.setitem(sys.modules, "pyspiel", None)
    with pytest.raises(UserError, match=r"pip install .*\[openspiel\]"):
        load_game("openspiel/kuhn_poker")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("kuhn_poker()", "kuhn_poker"),
        ("leduc_poker(players=2)", "leduc_poker"),
        ("goofspiel( num_cards=03, imp_info=true, players=2 )", GOOFSPIEL),
        ("go(komi=7,handicap=0,board_size=5)", "go(board_size=5,komi=7.0)"),
        ("misere(game=connect_four(rows=6))", "misere(game=connect_four())"),
        ("hex(board_size=5,num_cols=11)", "hex(board_size=5,num_cols=11)"),  # 11 is listed as the default, but is not.
    ],
)
def test_a_game_has_one_name(text, name):
    game = load_game(f"openspiel/{text}")
    assert game.name == f"openspiel/{name}"
    assert spell(parse(name)) == name
    assert pickle.loads(pickle.dumps(game)) is game


def test_each_game_gets_a_folder_of_its_own():
    assert folder_name("openspiel/leduc_poker") == "openspiel-leduc_poker"
    texts = ("go(komi=1.0)", "go(komi=-1.0)", "markov_soccer(grid=../A\n.B)", f"nim(pile_sizes={'1;' * 200}1)")
    folders = {folder_name(f"openspiel/{text}") for text in texts}
    assert len(folders) == 4 and all(re.fullmatch(r"[\w-]{1,90}", folder) for folder in folders)


@pytest.mark.slow
@pytest.mark.parametrize(("text", "workers"), [("leduc_poker", 0), (GOOFSPIEL, 1), ("go(board_size=5)", 1)])
def test_the_scripts_train_and_rate(text, workers):
    name = f"openspiel/{text}"
    train(ppo_selfplay, f"--env-id '{name}' {TINY} --total-timesteps 512 --num-models 1 --num-workers {workers}")
    evaluate(trueskill_eval, f"--models-dir run/models --output-dir rated --num-workers {workers} --quick")
    assert "main_" in (Path("rated") / folder_name(name) / "leaderboard.csv").read_text()
