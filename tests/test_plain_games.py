"""A game that is a plain class of rules: its checks, its bots, its network, and all that the scripts do with it."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, edited, evaluate, import_file, read_csv, train, train_args
from plain_games import Claim, Pile

import cleanleague
import export
import ppo_league
import ppo_selfplay
import trueskill_eval
from cleanleague.games import load_game
from cleanleague.games.plain.game import load_plain_game
from cleanleague.networks import new_network
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.training.league import League
from cleanleague.util.errors import UserError

SMALL = "--num-selfplay-envs 64 --num-steps 4 --num-minibatches 2 --num-models 1"


def own_game(body, rest=""):
    load_plain_game.cache_clear()
    import_file("mine.py", f"import copy\nfrom plain_games import *\nclass Mine(Pile):\n    {body}\n{rest}\n")
    return load_game("mine:Mine")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("returns = None", r"lacks returns\(\)"),
        ("num_actions = 2", "lists 2. List whole numbers from 0 to num_actions - 1"),
        ("legal_actions = lambda self: [-1]", "lists -1"),
        ("legal_actions = lambda self: [1, 1, 0]", "List their numbers, and not flags"),
        ("legal_actions = lambda self: [0] * (self.stones > 3)", "gave none, though the game is not over"),
        ("apply_action = lambda self, action: [][action]", r"apply_action\(\d\) raised IndexError.*was legal"),
        ("apply_action = lambda self, action: None", "has not ended after 20,000 moves"),
        ("clone = lambda self: copy.copy(self)", "clone.. shares state with the original"),
        ("clone = lambda self: self", "clone.. shares state with the original"),
        ("clone = lambda self: Mine(self.stones)", "does not play on as the original does"),
        ("moves = []; __init__ = lambda self: setattr(self, 'stones', 1)", "playing one game has changed another"),
        ("current_player = lambda self: 1 - 2 * (len(self.moves) % 2)", "gave -1. Number the players from 0"),
        ("current_player = lambda self: 1 + len(self.moves) % 2", "Number the players from 0"),
        ("returns = lambda self: 1", "a number for each player"),
        ("observation_tensor = lambda self, player: [0] * self.stones", "changes shape"),
        ("observation_tensor = lambda self, player: [None]", "NaN, None or infinity"),
        ("clone = lambda self: None", "gave None. Return the copy"),
        ("__init__ = lambda self: Pile.__init__(self, Shuffled().stones); clone = lambda self: self", "shares state"),
        ("current_player = lambda self: None", "gave None"),
        ("apply_action = lambda self, action: Mine()", "change the position in place"),
        ("observation_tensor = lambda self, player: ['X']", "gives no array of numbers"),
        ("returns = lambda self: [len(self.moves)] * 2", "none has an opponent"),
        ("is_terminal = lambda self: True", "over before anyone has moved"),
    ],
)
def test_a_slip_in_the_rules_gets_one_message(body, message):
    with pytest.raises(UserError, match=f"(?s)mine:Mine cannot be played: .*{message}"):
        own_game(body)


@pytest.mark.parametrize(
    ("methods", "advice"),
    [
        ("getNextState = getValidMoves = print", "from getValidMoves"),
        ("reset = step = print", "A Gym game has one agent"),
    ],
)
def test_other_kinds_of_game_are_told_the_way_forward(methods, advice):
    import_file("other.py", f"class Game:\n    {methods}\n")
    with pytest.raises(UserError, match=advice):
        load_game("other:Game")


def test_a_class_that_also_has_a_gym_games_methods_is_still_a_plain_class():
    assert "mcts100" in own_game("reset = step = print").bots


def test_a_bot_gets_a_copy_of_the_users_own_object_and_must_move_legally():
    bots = """
def perfect(position, rng):
    stones, position.stones = position.stones, None
    return max(0, stones % 4 - 1)
BOTS = {"perfect": perfect, "cheat": lambda position, rng: 3}"""
    game = own_game("pass", bots)
    assert {row.outcome for row in play_matches(game, {}, both_seats(game, "perfect", "random", 20, 0)[:20])} == {1}
    with pytest.raises(UserError, match="The bot cheat chose 3"):
        play_matches(game, {}, both_seats(game, "cheat", "random", 1, 0))


@pytest.mark.parametrize(
    ("name", "reason"), [("Pennies", "hides something"), ("LateCard", "hides something"), ("Shuffled", "does not list")]
)
def test_mcts_is_refused_where_it_would_cheat(name, reason):
    game = load_game(f"plain_games:{name}")
    assert list(game.bots) == ["random"] and "mixed play" in game.families and reason in game.guesses[0]
    with pytest.raises(UserError, match=f"mcts100 cannot play: .*{reason}"):
        game.check_bots(["mcts100"])


@pytest.mark.parametrize("arguments", ["", "order='krc'", "order='crk',passes=1", "planes_first=True"])
def test_each_cell_gives_the_logits_of_its_own_actions_and_sees_whether_it_has_any(arguments):
    game, position = load_game(f"plain_games:Claim({arguments})".removesuffix("()")), eval(f"Claim({arguments})")
    network = new_network(game, "resnet", (16,))
    position.apply_action(position.numbers[2, 1, 0])
    obs, mask = game.rows_of([(position, 1, position.legal_actions())])
    rows, _ = network.place([network.game_adapter.with_seats(obs, [1]), mask])
    assert network.inputs(rows)[0, :, :, -1].tolist() == (position.board.sum(2) == 0).tolist()
    logits = network.cell_actions.in_game_order(torch.arange(position.num_actions)[None])[0]
    assert logits[position.numbers].flatten().tolist() == list(range(24))


@pytest.mark.slow
def test_a_policy_learns_a_board_and_takes_a_position_without_importing_the_game():
    run = train(ppo_selfplay, f"--env-id 'plain_games:Claim(order=\"crk\")' {SMALL} --total-timesteps 12000")
    assert (run.args.agent, run.args.greedy) == ("resnet", True)
    (model,), position = Path("run/models").iterdir(), Claim("crk")
    policy = cleanleague.load_policy(model)
    position.apply_action(position.numbers[1, 1, 0])
    assert policy.predict(position) in position.numbers[0, 0]
    assert policy.probabilities(position)[position.numbers[1, 1]].sum() == 0
    (lost := Claim("crk")).apply_action(lost.numbers[0, 0, 0])
    assert policy.value(lost) < -0.1  # Seat 1 has lost the corner.
    mask = np.isin(np.arange(24), position.legal_actions())
    assert policy.predict(position.observation_tensor(1), mask, seat=1) == policy.predict(position)
    with pytest.raises(UserError, match="does not show the legal actions"):
        policy.value(position.observation_tensor(1), seat=1)


@pytest.mark.slow
def test_a_plain_class_goes_through_the_league_with_workers_the_rating_and_the_export():
    import onnxruntime

    flags = "--env-id examples.hex:Hex"
    train(ppo_league, f"{flags} {SMALL} --total-timesteps 3000 --num-workers 1 --bots mcts3 --num-bot-envs 2")
    evaluate(trueskill_eval, f"{flags} --models-dir run --bots mcts2 --num-workers 0 --max-games 300")
    assert "mcts2" in [row["name"] for row in read_csv("run/ratings/examples.hex-Hex/leaderboard.csv")]
    model, position = next(Path("run/models").glob("main_*")), load_game("examples.hex:Hex").new_position(0).own
    evaluate(export, f"{model} --output agent.onnx")
    position.apply_action(5)
    inputs = {"obs": position.observation_tensor(1)[None], "mask": np.arange(49)[None] != 5, "seat": np.array([1])}
    (found,) = onnxruntime.InferenceSession("agent.onnx").run(["probabilities"], inputs)[0]
    assert found == pytest.approx(cleanleague.load_policy(model).probabilities(position), abs=1e-5)


def test_returns_of_any_size_pay_only_for_the_win_unless_the_game_goes_by_score():
    position, body = Pile(1), "returns = lambda self: [70, 30] if len(self.moves) % 2 else [30, 70]"
    for rest, paid in (("", [1, -1]), ("RANK_BY = 'score'", [40, -40])):
        game = own_game(body, rest)
        vars((end := game.new_position(0)).own).update(vars(position), moves=[])
        end.apply_action(0)
        assert game.payoffs(end) == paid


def test_stakes_count_in_a_game_of_chance_and_the_run_says_so():
    game = load_game("plain_games:LateCard")
    assert game.rank_by == "score" and 'their size counts. To change that, set RANK_BY = "wins"' in game.guesses[-1]


@pytest.mark.parametrize(
    ("flags", "is_resnet"), [("", True), ("--agent resnet", True), ("--agent mlp", False), ("--agent cnn", False)]
)
def test_only_the_residual_network_gets_its_own_settings(flags, is_resnet):
    (args := train_args(ppo_league, f"--env-id plain_games:Claim {flags}")).check()
    expected = ((64, 64, 64, 64), 15, 0.1) if is_resnet else ((128, 128), 0.5, 0)
    assert (args.hidden_sizes, args.vf_coef, args.weight_decay) == expected and args.opening_moves


def test_an_edited_agent_keeps_those_settings_only_while_it_takes_the_trunk():
    script = edited(ppo_selfplay, ("nn.Tanh()", "nn.SiLU()"))

    def value_weight():
        League(args := train_args(script, "--env-id plain_games:Claim"), script.Agent)
        return args.vf_coef

    assert value_weight() == 15
    exec("class Agent(Agent):\n    def __init__(self, *sizes): super().__init__(*sizes, (8,))", vars(script))
    assert value_weight() == 0.5


def test_the_manual_shows_the_example_as_it_is():
    first = re.search("```python\n(.*?)```", (ROOT / "docs/own-game.md").read_text(encoding="utf-8"), re.S)[1]
    assert first == (ROOT / "examples/hex.py").read_text(encoding="utf-8")
