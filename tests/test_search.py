"""MCTS bots, a checkpoint's search, the openings of rated games, and the ladder."""

import dataclasses
import json
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import evaluate, read_csv, save_player, train
from plain_games import Gamble, Pile

import cleanleague
import ppo_selfplay
import trueskill_eval
from cleanleague.games import Seat, load_game
from cleanleague.games.positions.mcts import mcts_move
from cleanleague.networks import new_network
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.storage.checkpoints import Checkpoint, copy_weights
from cleanleague.training import ladder
from cleanleague.util.errors import UserError


def untrained(name, path="player.safetensors", **style):
    game = load_game(name)
    network = new_network(game, "mlp", [8], **style)
    about = (game.name, "mlp", network.config, 1, True, "main", 0, False, game.conditions)
    checkpoint = Checkpoint(copy_weights(network), *about, reward_scale=1.0)
    checkpoint.save(Path(path))
    return checkpoint


def score(game, players, name, rival, games_a_seat):
    rows = play_matches(game, players, both_seats(game, name, rival, games_a_seat, 0))
    return np.mean([(1 + (row.outcome if row.first == name else -row.outcome)) / 2 for row in rows])


@pytest.mark.parametrize("stones", [5, 6, 7, 9, 10])
def test_both_searches_solve_the_pile(stones):
    game = load_game("plain_games:Pile")
    untrained(game.name)
    assert mcts_move(game, game.position_of(Pile(stones)), 400, random.Random(0)) == stones % 4 - 1
    position = Pile(stones)
    assert cleanleague.load_policy("player.safetensors", search=400).predict(position) == stones % 4 - 1
    assert (position.stones, position.moves) == (stones, [])


@pytest.mark.parametrize(("chance", "bets"), [(0.8, 1), (0.2, 0)])
def test_both_searches_weigh_chance_by_its_probability(chance, bets):
    game = load_game("plain_games:Gamble")
    untrained(game.name)
    moves = {mcts_move(game, game.position_of(Gamble(chance)), 300, random.Random(seed)) for seed in range(5)}
    assert moves == {bets} == {cleanleague.load_policy("player.safetensors", search=300).predict(Gamble(chance))}


@pytest.mark.parametrize("name", ["tictactoe", "connect4"])
def test_a_built_in_position_plays_as_its_engine_does(name):
    game, rng = load_game(name), np.random.default_rng(0)
    batch = game.make_batch(1)
    for seed in range(30):
        batch.start(0, (Seat(), Seat()), seed)
        position = batch.position(0)
        while not (ready := batch.recv()).finished:
            obs, mask = game.rows_of([(position, 0, position.legal_actions())])
            assert (obs == ready.obs).all() and (mask == ready.mask).all() and not position.is_terminal()
            assert position.current_player() == game.position_of(obs[0]).current_player() == ready.seat[0]
            position.apply_action(action := int(rng.choice(position.legal_actions())))
            batch.send(np.array([action]))
        assert position.is_terminal() and position.returns()[0] == ready.finished[0].outcome


def test_more_simulations_are_stronger_and_a_long_search_never_loses_at_tic_tac_toe():
    assert score(load_game("connect4"), {}, "mcts150", "mcts5", 5) >= 0.9
    assert score(load_game("tictactoe"), {}, "mcts3000", "perfect", 3) == 0.5


def test_mcts_plays_openspiels_games_in_a_tree_and_with_dice():
    pytest.importorskip("pyspiel")
    assert score(load_game("openspiel/nim(pile_sizes=1;2;4)"), {}, "mcts300", "random", 5) >= 0.9
    assert score(load_game("openspiel/einstein_wurfelt_nicht"), {}, "mcts30", "random", 8) >= 0.7
    for name in ("kuhn_poker", "matrix_rps"):
        with pytest.raises(UserError, match="hides something"):
            evaluate(trueskill_eval, f"--env-id openspiel/{name} --evals mcts100 random")


def test_a_search_finds_the_win_on_a_connect_four_board_and_refuses_an_impossible_one():
    untrained("connect4")
    policy, board = cleanleague.load_policy("player.safetensors", search=30), np.zeros((6, 7, 2), np.int8)
    board[3:, 5, 0] = board[5, :2, 1] = board[4, 0, 1] = 1
    assert policy.predict(board) == 5
    with pytest.raises(UserError, match="top row first"):
        policy.predict(board[::-1])


@pytest.mark.parametrize(
    ("name", "style", "search", "message"),
    [
        ("plain_games:Pennies", {}, 5, "hides something"),
        ("slimevolley", {}, 5, "cannot be copied"),
        ("tictactoe", {"recurrent": True}, 5, "has a memory"),
        ("tictactoe", {}, -1, "takes 0 to"),
    ],
)
def test_a_search_that_could_not_be_right_is_refused(name, style, search, message):
    untrained(name, **style)
    with pytest.raises(UserError, match=message):
        cleanleague.load_policy("player.safetensors", search=search)


def test_a_searching_player_is_rated_beside_the_plain_one_and_is_never_the_file_to_keep():
    Path("runs").mkdir()
    untrained("tictactoe", "runs/player.safetensors")
    evaluate(trueskill_eval, "--models-dir runs --search 60 --bots random mcts7 --num-games 20 --max-games 120")
    names = [row["name"] for row in read_csv("runs/ratings/tictactoe/leaderboard.csv")]
    assert names[0] == "player+search60" and set(names[1:]) == {"player", "mcts7", "random"}
    assert json.loads(Path("runs/ratings/tictactoe/best.json").read_text())["name"] == "player"


def test_greedy_players_meet_in_many_openings_and_each_from_both_sides():
    game, player = load_game("connect4"), save_player("a.safetensors", "connect4")
    rows = play_matches(game, {"a": player, "b": dataclasses.replace(player)}, both_seats(game, "a", "b", 30, 0))
    assert len({row.ticks for row in rows}) > 5
    assert [row[2:5] for row in rows[:30]] == [row[2:5] for row in rows[30:]]


def test_the_ladder_climbs_past_a_beaten_rung_and_stops_at_its_deadline(monkeypatch):
    game, player = load_game("plain_games:Pile(stones=15)"), untrained("plain_games:Pile(stones=15)")
    monkeypatch.setattr(ladder, "load_checkpoint", lambda *_: player.with_search(200, game, "player"))
    monkeypatch.setattr(ladder, "RUNGS", ("mcts1", "mcts500", "mcts501"))
    monkeypatch.setattr(ladder, "MOST_GAMES", 12)
    records, _ = ladder.climb(game, Path(), "mlp", 0, 0, 1e6)
    assert {bot: record.games for bot, record in records.items()} == {"mcts1": 10, "mcts500": 12}
    assert ladder.climb(game, Path(), "mlp", 0, 0, 0)[0] == {}


def test_the_ladder_takes_a_tenth_of_the_run_and_keeps_half_for_the_last_model():
    plan, allowed = ladder.Ladder(), []
    for number in range(1, 21):
        allowed.append(plan.allow(30.0 * number, ((number - 1) / 20, number / 20))[1])
        plan.add(f"main_{number}", {"mcts10": ladder.Record(10, 0, 0)}, 0)
    assert sum(allowed) == pytest.approx(60) and allowed[-1] >= 30
    assert "100% against mcts10 (10-0-0)" in plan.sentence("main_20")


@pytest.mark.slow
def test_a_run_ends_by_saying_where_it_stands(capsys, monkeypatch):
    monkeypatch.setattr(ladder.Ladder, "allow", lambda *_: (0, 4.0))
    train(ppo_selfplay, "--env-id tictactoe --total-timesteps 1 --num-models 1 --max-eval-workers 1")
    assert "On the MCTS ladder it scores" in capsys.readouterr().out
