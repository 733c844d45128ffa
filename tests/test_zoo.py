"""The user's own PettingZoo games and networks."""

import re
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
import torch
import zoo_games
from gymnasium import spaces
from helpers import ROOT, evaluate, query, read_csv, run_command, train

import cleanleague
import league_eval
import ppo_league
import ppo_selfplay
import trueskill_eval
from cleanleague.games import load_game
from cleanleague.games.interface import LastStep, Seat
from cleanleague.games.zoo import load_zoo_game
from cleanleague.games.zoo.codec import Codec, describe
from cleanleague.games.zoo.outline import ZooOutline
from cleanleague.networks import new_network
from cleanleague.util.errors import UserError

SMALL = "--num-selfplay-envs 16 --num-steps 16 --num-models 1"


@pytest.fixture(autouse=True)
def forget_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    load_zoo_game.cache_clear()
    sys.modules.pop("mine", None)


def play(env_id, opponent=None):
    batch, rows = load_game(env_id).make_batch(1), []
    batch.start(0, (Seat(), Seat(opponent)), 0)
    while not (ready := batch.recv()).finished:
        rows += zip(ready.seat.tolist(), ready.reward.tolist(), ready.ticks.tolist(), strict=True)
        batch.send(np.zeros(len(ready.seat), np.int64))
    return rows, ready.finished[0]


def own_module(text):
    Path("mine.py").write_text(f"from zoo_games import *\n{text}\n")


def test_double_moves_and_rewards_on_the_opponents_turn_reach_the_right_decision():
    rows, result = play("zoo_games:Script")
    assert rows == [(0, 0, 0), (0, 1, 1), (1, 2, 2), (0, 4, 2)]
    assert result.last_steps == (LastStep(8, 1), LastStep(-16, 2))
    assert (result.outcome, result.score, result.ticks) == (1, 13.5, 4)
    assert play("zoo_games:Script", "random")[0] == [row for row in rows if row[0] == 0]


def test_truncation_is_a_cut_off_with_the_last_observation():
    assert [step.cut_off_obs.tolist() for step in play("zoo_games:CutOff")[1].last_steps] == [[4], [4]]


def test_a_player_may_never_move():
    rows, result = play("zoo_games:NeverMoves")
    assert (rows, result.outcome, result.last_steps[1]) == ([(0, 0, 0)], -1, LastStep(1, 1))
    train(ppo_league, f"--env-id zoo_games:NeverMoves {SMALL} --total-timesteps 2000")
    assert query("run/ledger.sqlite", "SELECT DISTINCT outcome FROM games") == [(-1,)]


def test_a_reward_is_paid_once_though_the_game_never_clears_it():
    own_module(
        "class Careless(Script):\n    def step(self, action):\n        before = dict(self._cumulative_rewards)\n"
        "        super().step(action)\n        if action is not None:\n"
        "            self._cumulative_rewards = {a: before[a] + self.rewards[a] for a in before}"
    )
    assert play("mine:Careless") == play("zoo_games:Script")


def test_one_seat_of_a_parallel_game_ends_early_and_the_other_is_cut_off():
    batch, seats = load_game("zoo_games:Staggered").make_batch(1), []
    batch.start(0, (Seat(), Seat()), 0)
    while not (ready := batch.recv()).finished:
        seats.append(ready.seat.tolist())
        batch.send(np.zeros((len(ready.seat), 2), np.int64))
    first, second = ready.finished[0].last_steps
    assert seats == [[0, 1], [1], [1]]
    assert (first.reward, first.cut_off_obs, second.reward, second.cut_off_obs.tolist()) == (1, None, 1, [3])


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("class Game(Script):\n    possible_agents = ['a', 'b']\n    def reset(self, seed):\n        super().reset()\n"
         "        self.agents = self.possible_agents", UserError, "over before anyone has moved"),
        ("class Game(Script):\n    def reset(self, seed):\n        used = hasattr(self, 'now')\n"
         "        super().reset()\n        self.agents *= not used", UserError, "over before anyone has moved"),
        ("class Game(Copycat):\n    def reset(self, seed):\n        return super().reset()[0]", UserError, "its infos"),
        ("Game = Script\nwinner = lambda env, returns: 0", UserError, "winner.. gave 0"),
        ("def Game():\n    open('no-such-level.txt')", RuntimeError, "Your own code"),
    ],
)  # fmt: skip
def test_common_slips_show_at_the_start(text, error, message):
    own_module(text)
    with pytest.raises(error, match=message):
        load_game("mine:Game")


def test_a_file_that_another_module_hides_is_named():
    Path("code.py").touch()
    with pytest.raises(UserError, match="Rename your file"):
        load_game("code:env")


def test_rare_chance_counts_as_chance():
    own_module("HAS_CHANCE = True\nBOTS = dict(steady=lambda obs, mask, rng: int(rng.random() < 1e-9))")
    game = load_game("mine:Script")
    assert game.random and game.bots["steady"].random


def test_a_game_that_crashes_its_trial_is_given_workers(capsys):
    own_module("class Game(Script):\n    def step(self, action):\n        os._exit(3)")
    assert load_game("mine:Game").training_workers(4) == 4
    assert "trial game of mine:Game" in capsys.readouterr().err


def test_the_users_winner_overrules_the_rewards():
    own_module("def winner(env, returns):\n    assert (env.now, returns) == (4, dict(a=13, b=-14))\n    return 'b'")
    assert play("mine:Script")[1].outcome == -1


def test_chance_is_found_by_trial_and_games_without_any_count_once():
    own_module(
        "class Counter:\n    moves = 0\n    def __call__(self, obs, mask, rng):\n        self.moves += 1\n"
        "        assert self.moves <= 3\n        return self.moves % 2\n"
        "BOTS = dict(zero=lambda *_: 0, counter=Counter, coin=lambda obs, mask, rng: rng.integers(2))"
    )
    game = load_game("mine:Script")
    assert {name: bot.random for name, bot in game.bots.items()} == {
        "random": True,
        "zero": False,
        "counter": False,
        "coin": True,
    }
    assert (game.random, load_game("zoo_games:Copycat").random) == (False, True)
    evaluate(league_eval, "--env-id mine:Script --evals zero counter coin --num-games 6")
    games = {
        (row["player"], row["opponent"]): int(row["games"]) for row in read_csv("ratings/mine-Script/crossplay.csv")
    }
    assert (games["zero", "counter"], games["zero", "coin"]) == (2, 6)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "start"), [("Copycat", 1), ("Switches", 0)])
def test_actions_of_several_parts_are_learned_under_their_masks(name, start):
    run = train(ppo_selfplay, f"--env-id zoo_games:{name} {SMALL} --total-timesteps 8000 --learning-rate 0.01 --greedy")
    policy = cleanleague.load_policy(f"run/models/main_{run.league.global_step}.safetensors")
    for cue in ([0, 0], [0, 1], [1, 0], [1, 1]):
        action = policy.predict({"cue": cue, "clock": 1}, getattr(zoo_games, name).mask, "a")
        assert (action[:2] - start).tolist() == cue


@pytest.mark.parametrize("agent", ["mlp", "cnn"])
@pytest.mark.parametrize("shape", [(3, 4), (45, 50, 3)])
def test_parts_have_the_log_probabilities_and_entropy_of_independent_draws(agent, shape):
    game = ZooOutline("a:b", Codec(describe(spaces.Box(0, 1, shape)), describe(spaces.MultiDiscrete([2, 3]))))
    network = new_network(game, agent, (8,))
    obs, mask = torch.randn(5, *game.observation_space.shape), torch.tensor([[0, 0, 1, 0, 1]] * 5)
    actions, logprobs = network.act(obs, mask, greedy=False)
    logits = network(obs)[0]
    first, second = (torch.distributions.Categorical(logits=each) for each in (logits[:, :2], logits[:, [2, 4]]))
    assert 1 not in actions[:, 1]
    expected = first.log_prob(actions[:, 0]) + second.log_prob(actions[:, 1] // 2)
    torch.testing.assert_close(logprobs, expected)
    torch.testing.assert_close(
        network.evaluate(obs, mask, actions), (expected, first.entropy() + second.entropy(), network.value(obs))
    )


def test_observations_are_scaled_one_hot_and_joined():
    space = spaces.Tuple(
        [spaces.Box(np.float32([-4, 0, 0]), np.float32([2, 0.5, np.inf])), spaces.Discrete(3, start=5)]
    )
    codec = Codec(describe(space), describe(spaces.Discrete(2)))
    assert codec.observation(([2, 0.25, 7], 6)).tolist() == [0.5, 0.25, 7, 0, 1, 0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("zoo_games:Alone", "1 possible_agents"),
        ("zoo_games:Crowd", "its 11 agents play for themselves"),
        ("zoo_games:Chatty", "Text space"),
        ("zoo_games:Liar", "does not fit the game's observation space"),
        ("zoo_games:needs_a_size", "missing a required argument: 'size'.*--env-kwargs"),
        ("zoo_games:Scrpt", "Did you mean 'Script'"),
        ("zoo_games.py:Script", "write games.mine:env"),
        ("nowhere:env", "no module nowhere"),
        ("collections:OrderedDict", "not a PettingZoo"),
        ("zoo_games:Script --agent cnn", "cannot play"),
        ("zoo_games:Script --agent zoo_games:Script", "two arguments"),
        ("zoo_games:Script --capture-video", "render_mode"),
        ("mine:Script", "The bot cheat chose 2"),
    ],
)
def test_what_cannot_be_played_is_refused_at_the_start(flags, message):
    own_module("BOTS = dict(cheat=lambda *_: 2)")
    with pytest.raises(UserError, match=message):
        train(ppo_selfplay, f"--env-id {flags}")
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_checkpoint_never_imports_code_by_itself():
    own_module(
        "import torch\nopen('imported', 'w').close()\nclass Net(torch.nn.Linear):\n"
        "    def __init__(self, shape, logits):\n        super().__init__(shape[0], logits + 1)\n"
        "    def forward(self, obs):\n        out = super().forward(obs)\n        return out[:, 1:], out[:, 0]"
    )
    for folder, flags in (("game", "--env-id mine:Script"), ("net", "--agent mine:Net")):
        train(ppo_selfplay, f"{flags} {SMALL} --total-timesteps 1 --run-dir {folder}")
        train(ppo_selfplay, f"--resume {folder} --total-timesteps 1500")
    game_model, net_model = (next(Path(folder, "models").iterdir()) for folder in ("game", "net"))
    del sys.modules["mine"]
    load_zoo_game.cache_clear()
    Path("imported").unlink()

    assert cleanleague.load_policy(game_model).predict([0], seat="a") in (0, 1)
    for attempt, advice in (
        (lambda: evaluate(trueskill_eval, "--models-dir game"), "name it with --env-id"),
        (lambda: evaluate(trueskill_eval, "--models-dir net"), "name it with --agent"),
        (lambda: train(ppo_selfplay, f"--pretrain {net_model}"), "name it with --agent"),
        (lambda: train(ppo_selfplay, f"--opponents {net_model}"), "name it with --agent"),
        (lambda: train(ppo_selfplay, f"--opponents {game_model}"), "plays mine:Script, not slimevolley"),
        (lambda: cleanleague.load_policy(net_model), "name it with --agent"),
    ):
        with pytest.raises(UserError, match=advice):
            attempt()
    assert not Path("imported").exists()
    assert len(cleanleague.load_policy(net_model, agent="mine:Net").predict(np.zeros(12))) == 3
    assert Path("imported").exists()


def test_pettingzoos_own_game_gets_a_cnn_and_a_video():
    name = "pettingzoo.classic.connect_four_v3:env"
    run = train(ppo_selfplay, f"--env-id {name} {SMALL} --total-timesteps 600")
    assert run.args.agent == "cnn"
    evaluate(league_eval, f"--env-id {name} --models-dir run --evals main_0 random --num-games 2 --capture-video")
    (video,) = Path("run/ratings").glob("*/videos/*.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] >= 4


@pytest.mark.slow
def test_the_docs_page_goes_from_a_game_to_a_leaderboard():
    page = (ROOT / "docs/own-game.md").read_text(encoding="utf-8")
    for name, code in re.findall(r"as `(\w+\.py)`.*?```python\n(.*?)```", page, re.S):
        Path(name).write_text(code)
    commands = re.findall(r"^python (\w+\.py) (.*)", page, re.M)
    assert len(commands) == 8
    for script, flags in commands:
        result = run_command(script, flags)
        warnings = [
            line for line in result.stderr.splitlines() if "unequal lengths" not in line
        ]  # They end by the clock.
        assert (result.returncode, warnings) == (0, [])
        if script == "trueskill_eval.py" and "nim:Nim" in flags and "fast_nim" not in flags:
            mu = {row["name"]: float(row["mu"]) for row in read_csv("runs/ratings/nim-Nim/leaderboard.csv")}
            last = max((name for name in mu if name.startswith("main")), key=lambda name: int(name[5:]))
            assert mu[last] > mu["perfect"] - 2 > mu["random"] + 2
    assert any("exploiter1" in row["name"] for row in read_csv("runs/ratings/nim-Nim/nash.csv"))
    (hunt,) = Path("hunt-run/ratings").glob("hunt-Hunt-size-14-*/seats.csv")
    wins = {(row["name"], row["seat"]): int(row["wins"]) for row in read_csv(hunt)}
    last = max((name for name, _ in wins if name.startswith("main")), key=lambda name: int(name[5:]))
    assert all(wins[last, role] > wins["random", role] + 40 for role in ("hound", "fox"))
