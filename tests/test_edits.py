"""A researcher's edit takes effect, or stops with a message."""

import copy
import dataclasses
import json
import pickle
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_games
from helpers import TINY, edited, evaluate, import_file, make_league, read_csv, save_player, scalars, train, train_args

import ppo_league
import ppo_selfplay
import pretrain
import trueskill_eval
from cleanleague import networks
from cleanleague.games import load_game
from cleanleague.networks import MLP, mlp
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.training import defaults
from cleanleague.training.extras import extras_state, restore_extras
from cleanleague.training.league import League
from cleanleague.util.errors import UserError

SHORT = f"--env-id duel {TINY} --total-timesteps 300"
RELU = ("nn.Tanh()]", "nn.ReLU()]")
RETURN = "return self.actor(obs), self.critic(obs).squeeze(1)"


# Defaults


def test_the_table_of_shipped_defaults_is_the_scripts_own():
    def own(script):
        usual = defaults.script_defaults(script.Args)
        return {name: usual[name] for name in script.Args.__annotations__ if name != "exp_name"}

    assert own(ppo_selfplay) | own(ppo_league) == own(ppo_league) | own(ppo_selfplay) == defaults.SHIPPED_PPO
    assert own(pretrain) == defaults.SHIPPED_CLONING


@pytest.mark.parametrize("script", [ppo_selfplay, ppo_league, pretrain])
def test_the_scripts_show_slimevolleys_real_defaults(script):
    args = train_args(script, "")
    assert args.changed_by_game() == []
    assert args.reward_scale == script.Args.reward_scale == 20


def test_an_edited_default_wins_in_every_game_and_the_games_changes_are_announced(capsys):
    script = edited(
        ppo_selfplay,
        ('"soap"] = "soap"', '"soap"] = "adam"'),
        ("reward_scale: float = 20.0", "reward_scale: float = 3.0"),
        ("ent_coef: float = 0.003", "ent_coef: float = 0.07\n    num_selfplay_envs: int = 256"),
    )
    for game in ("slimevolley", "tictactoe", "microrts"):
        args = train_args(script, f"--env-id {game}")
        assert (args.optimizer, args.reward_scale, args.ent_coef, args.num_selfplay_envs) == ("adam", 3, 0.07, 256)
    train(script, "--env-id tictactoe --total-timesteps 1 --update-epochs 1")
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "changed" in line)
    assert line.split("defaults: ")[1] == (
        "--action-repeat 1 --num-steps 16 --num-minibatches 16 --gae-lambda 0.8 --no-anneal-entropy "
        "--snapshot-steps 500000"
    )


def test_args_made_in_a_program_are_those_of_the_command_line():
    typed = dataclasses.replace(train_args(ppo_selfplay, "--env-id tictactoe --num-steps 128"), run_dir=None)
    given = {"num_steps": 128, "cuda": False, "max_eval_workers": 0}
    made, later = ppo_selfplay.Args(env_id="tictactoe", **given), ppo_selfplay.Args(**given)
    later.env_id = "tictactoe"
    later = pickle.loads(pickle.dumps(later))
    later.check()
    assert made == later == typed and (made.ent_coef, made.num_steps, made.reward_scale) == (0.3, 128, 1)
    made.ent_coef = ppo_selfplay.Args.ent_coef
    made.check()
    assert dataclasses.replace(made, seed=2).ent_coef == ppo_selfplay.Args.ent_coef


def test_a_misspelt_default_of_a_game_is_refused(monkeypatch):
    monkeypatch.setattr(toy_games.Duel, "defaults", {"ent_coeff": 0.1})
    with pytest.raises(UserError, match=r"'ent_coeff'.*Did you mean 'ent_coef'"):
        train_args(ppo_selfplay, "--env-id duel")


def test_a_run_from_before_a_flag_resumes_as_it_trained():
    Path("run").mkdir()
    Path("run/config.json").write_text(json.dumps({"format_version": 1, "args": {"env_id": "slimevolley"}}))
    args = train_args(ppo_selfplay, "--resume run")
    assert (args.optimizer, args.reward_scale, args.anneal_entropy, args.reward_weight) == ("adam", 1, False, ())


# The Agent


@pytest.mark.parametrize("game", ["slimevolley", "tictactoe"])
def test_the_unedited_agent_is_the_compiled_mlp_with_the_same_starting_weights(game):
    args = train_args(ppo_selfplay, f"--env-id {game}")
    own, built_in = (
        League(args, kind).add_learner("main", "main", ppo_selfplay.make_optimizer, 0, 1, 8)
        for kind in (ppo_selfplay.Agent, None)
    )
    assert type(own.network) is MLP and not own.arena._roster._torch_networks
    torch.testing.assert_close(own.start_weights, built_in.start_weights, rtol=0, atol=0)


def test_an_edit_to_the_starting_weights_alone_keeps_the_compiled_mlp():
    script = edited(ppo_selfplay, ("nn.init.zeros_(layer.bias)", "nn.init.constant_(layer.bias, 0.25)"))
    learner = train(script, SHORT).league.learners[0]
    assert type(learner.network) is MLP and (learner.start_weights["actor.1.bias"] == 0.25).all()


@pytest.mark.parametrize(
    "change",
    [
        RELU,
        (RETURN, "return self.actor(obs).clamp(-50, 50), self.critic(obs).squeeze(1)"),
        (RETURN, "return self.actor(obs), self.critic(obs.detach()).squeeze(1)"),
        (RETURN, "return self.actor(obs).tanh(), self.critic(obs).squeeze(1)"),
        (RETURN, f"self.seen = obs\n        {RETURN}"),
        ("nn.Linear(inputs, outputs), nn.Tanh()", "nn.Linear(inputs, outputs).requires_grad_(False), nn.Tanh()"),
    ],
)
def test_an_edited_agent_plays_the_rollouts_too(change):
    script = edited(ppo_selfplay, change)
    learner = train(script, f"{SHORT} --num-minibatches 1 --total-timesteps 1").league.learners[0]
    assert type(learner.network.module) is script.Agent
    assert abs(scalars("run")["losses/old_approx_kl"][0][1]) < 1e-6


def test_an_edited_agent_is_never_passed_over_in_silence(capsys):
    script = edited(ppo_selfplay, RELU)
    save_player("plain.safetensors")
    train(ppo_selfplay, SHORT)
    for flags in (
        "--resume run",
        f"{SHORT} --pretrain plain.safetensors --run-dir new",
        "--env-id microrts --run-dir new",
    ):
        with pytest.raises(UserError, match="Agent is edited"):
            League(train_args(script, flags), script.Agent)
    League(train_args(script, "--env-id tictactoe --agent cnn"), script.Agent)
    assert "the edit has no effect" in capsys.readouterr().err
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(load_game("tictactoe")), "defaults", {"agent": "cnn", "action_repeat": 1})
        assert League(train_args(script, "--env-id tictactoe"), script.Agent).args.agent == "mine:Agent"


def test_checkpoints_are_refused_once_their_class_has_changed():
    train(edited(ppo_selfplay, RELU), SHORT)
    changed = edited(ppo_selfplay, ("nn.Tanh()]", "nn.ELU()]"))
    with pytest.raises(UserError, match="another version of mine:Agent"):
        evaluate(trueskill_eval, "--models-dir run --agent mine:Agent")
    with pytest.raises(UserError, match="another version of mine:Agent"):
        train(changed, "--resume run")


def test_an_edit_to_the_packages_mlp_stops_the_trainer_and_bypasses_the_kernel(monkeypatch):
    monkeypatch.setattr(mlp._TanhStack, "forward", lambda stack, obs: stack[-1](stack[0](obs).relu()).T)
    with pytest.raises(UserError, match="edit Agent in the script"):
        train(ppo_selfplay, SHORT)
    _, league = make_league()  # As a released script makes it, with no Agent.
    assert len(league.roster._torch_networks) == len(league.learners)


SUBCLASS = """
from cleanleague.networks import MLP

class Doubled(MLP):
    def logits(self, obs):
        return 2 * super().logits(obs)
"""


def test_a_subclass_is_rebuilt_as_itself_or_refused(monkeypatch):
    kind = import_file("sub.py", SUBCLASS).Doubled
    train(ppo_selfplay, f"{SHORT} --agent sub:Doubled")
    assert type(load_checkpoint(Path("run/pool/main_0.safetensors"), "sub:Doubled").build(load_game("duel"))) is kind
    monkeypatch.setitem(networks.AGENTS, "cnn", kind)
    with pytest.raises(UserError, match="--agent sub:Doubled"):
        train(ppo_selfplay, f"{SHORT} --env-id tictactoe --agent cnn --run-dir other")


def test_a_class_that_no_evaluator_could_import_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    sys.modules["__main__"].Agent = ppo_selfplay.Agent
    with pytest.raises(UserError, match="could never import __main__:Agent"):
        train(ppo_selfplay, f"{SHORT} --agent __main__:Agent")


def test_a_class_in_the_running_script_is_recorded_under_the_scripts_name(monkeypatch):
    script = edited(ppo_selfplay, name="trainer")
    monkeypatch.setitem(sys.modules, "__main__", sys.modules.pop("trainer"))
    script.__spec__ = None
    train(ppo_selfplay, f"{SHORT} --agent __main__:Agent")
    assert load_checkpoint(Path("run/pool/main_0.safetensors"), "trainer:Agent").agent == "trainer:Agent"


def test_batch_norm_learns_in_updates_and_is_frozen_in_play():
    script = edited(ppo_selfplay, ("nn.Tanh()]", "nn.BatchNorm1d(outputs), nn.Tanh()]"))
    learner = train(script, SHORT).league.learners[0]
    norm = learner.network.module.actor[1]
    assert norm.num_batches_tracked == learner.decisions // 64 and norm.running_mean.any() and not norm.training


# What scripts are given


def test_action_log_probs_have_the_usual_layout():
    network, mask = MLP(load_game("duel"), [8]), torch.tensor([[1, 1, 0, 1]] * 6)
    obs = torch.randn(6, 3)
    expected = network(obs)[0].masked_fill(mask == 0, -torch.inf).softmax(-1)
    torch.testing.assert_close(network.action_log_probs(obs, mask).exp(), expected)
    torch.testing.assert_close(network.log_probabilities(obs, mask).exp(), expected.T)


@pytest.mark.parametrize("switch", ["--mixed-precision", "--compile"])
def test_a_copy_of_an_accelerated_network_runs_its_own_weights(switch, monkeypatch):
    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function: compile_(function, backend="eager"))
    live = make_league(switch)[1].learners[0].network
    frozen, inputs = copy.deepcopy(live), (torch.randn(4, 3), torch.ones(4, 4), torch.zeros(4, dtype=torch.int64))
    before = live.evaluate(*inputs)[2].detach()
    with torch.no_grad():
        live.critic[-1].bias += 8
    torch.testing.assert_close(frozen.evaluate(*inputs)[2], before)
    torch.testing.assert_close(live.evaluate(*inputs)[2], before + 8, atol=0.1, rtol=0)


def test_a_scripts_field_follows_its_rows_across_batches():
    script = edited(
        ppo_selfplay,
        (
            "rollout.add(ready, actions, logprobs)",
            "rollout.add(ready, actions, logprobs, view=ready.obs, odd=actions % 2)",
        ),
        (
            "    rewards = training_rewards(",
            "    assert (learner.rollout.field('view') == rows.obs).all()\n"
            "    assert (learner.rollout.field('odd') == rows.actions % 2).all()\n    rewards = training_rewards(",
        ),
    )
    assert train(script, f"{SHORT} --total-timesteps 2000").league.learners[0].decisions > 4 * 128


def test_extras_are_restored_and_what_could_not_be_is_refused_at_the_start():
    def keeping(value):
        counting = (
            "    learner.network.eval()\n",
            "    learner.network.eval()\n    learner.extras['n'] += np.int64(1)\n",
        )
        return edited(ppo_selfplay, ("    with Run(", f"    learner.extras['n'] = {value}\n    with Run("), counting)

    train(keeping("0"), SHORT)
    learner = train(keeping("0"), "--resume run --total-timesteps 900").league.learners[0]
    assert learner.extras["n"] == learner.decisions // 128 > 2
    with pytest.raises(UserError, match="has saved n"):
        train(ppo_selfplay, "--resume run")
    with pytest.raises(UserError, match=r"extras\['n'\] cannot be saved"):
        train(keeping("np.zeros(3)"), f"{SHORT} --run-dir other")


def test_the_script_says_when_models_are_saved():
    script = edited(ppo_selfplay, ("if model_is_due(args, run):", "if learner.decisions == 256:"))
    train(script, f"{SHORT} --total-timesteps 2000")
    assert len(list(Path("run/models").iterdir())) == 2


def test_a_checkpoint_records_its_role_whatever_its_name():
    league = League(train_args(ppo_selfplay, "--env-id duel"))
    for name, role in (("champion", "main"), ("main_hunter", "exploiter")):
        league.checkpoint(league.add_learner(name, role, ppo_selfplay.make_optimizer, 0, 1, 8)).save(Path(name))
    assert [load_checkpoint(Path(name)).is_main for name in ("champion", "main_hunter")] == [True, False]


def test_a_default_without_an_annotation_is_refused():
    script = edited(ppo_selfplay, ("    num_steps: int = 128\n", "    hidden_sizes = (8,)\n    num_steps: int = 128\n"))
    with pytest.raises(UserError, match="hidden_sizes has no type annotation"):
        train_args(script, "")


def test_extras_are_restored_in_place_so_that_an_optimiser_keeps_its_tensor():
    weight = torch.zeros(2, requires_grad=True)
    extras = {"weight": weight, "nested": {"history": (history := [])}}
    saved = extras_state({"weight": torch.ones(2), "nested": {"history": [1, 2]}})
    restore_extras(extras, saved, None)
    assert extras["weight"] is weight and weight.requires_grad and weight.tolist() == [1, 1] and history == [1, 2]
    with pytest.raises(UserError, match="NumPy"):
        extras_state({"own": types.SimpleNamespace(state_dict=lambda: {"mean": np.zeros(2)})})


def test_a_gradient_hook_counts_as_an_edit():
    hook = "nn.init.zeros_(layer.bias).register_hook(torch.zeros_like)"
    network = train(edited(ppo_selfplay, ("nn.init.zeros_(layer.bias)", hook)), SHORT).league.learners[0].network
    assert not network.module.actor[0].bias.any()


def test_two_edited_architectures_are_rated_together():
    for name, layer in (("first", "nn.ReLU()]"), ("second", "nn.ELU()]")):
        train(edited(ppo_selfplay, ("nn.Tanh()]", layer), name=name), f"{SHORT} --num-models 0 --run-dir runs/{name}")
    evaluate(trueskill_eval, "--agent first:Agent second:Agent --max-games 200")
    assert {row["run"] for row in read_csv("runs/ratings/duel/leaderboard.csv")} == {"first", "second", ""}
