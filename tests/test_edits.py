"""A researcher's edit takes effect, or stops with a message."""

import dataclasses
import json
import pickle
import re
import subprocess
import sys
import types
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import toy_games
from helpers import TINY, edited, evaluate, read_csv, save_player, scalars, train, train_args

import ppo_league
import ppo_selfplay
import pretrain
import trueskill_eval
from cleanleague.games import load_game
from cleanleague.networks import new_network
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.training import defaults
from cleanleague.training.extras import extras_state, restore_extras
from cleanleague.training.league import League
from cleanleague.util.errors import UserError

SHORT = f"--env-id duel {TINY} --total-timesteps 300"
RELU = ("nn.Tanh()]", "nn.ReLU()]")
RETURN = "return self.actor(features).flatten(1), self.critic(features).flatten(1).mean(1)"


# Defaults


def test_a_games_defaults_may_list_the_flags_of_any_trainer():
    flags = [defaults.script_defaults(script.Args).keys() for script in (ppo_selfplay, ppo_league, pretrain)]
    assert set(defaults._FLAGS_OF_SOME) == set.union(*map(set, flags)) - set.intersection(*map(set, flags))


def test_the_trainers_presets_agree_on_the_flags_that_both_have():
    shared = defaults.script_defaults(ppo_selfplay.Args).keys() & defaults.script_defaults(ppo_league.Args).keys()
    first, second = (
        {family: {name: row[name] for name in row.keys() & shared} for family, row in script.PRESETS.items()}
        for script in (ppo_selfplay, ppo_league)
    )
    assert first == second


@pytest.mark.parametrize("script", [ppo_selfplay, ppo_league, pretrain])
def test_the_scripts_show_slimevolleys_real_defaults(script):
    args = train_args(script, "")
    assert args.changed_by_game() == []
    assert args.reward_scale == script.Args.reward_scale == 20


def test_a_flag_beats_a_preset_which_beats_a_default_and_is_announced(capsys):
    script = edited(
        ppo_selfplay,
        ("clip_coef: Positive = 0.2", "clip_coef: Positive = 0.1"),
        ("ent_coef: Weight = 0.003", "ent_coef: Weight = 0.07"),
        ('"ent_coef": 0.3,', '"ent_coef": 0.25,'),
    )
    for flags, expected in (("", 0.07), ("--env-id tictactoe", 0.25), ("--env-id tictactoe --ent-coef 0.07", 0.07)):
        args = train_args(script, flags)
        assert (args.clip_coef, args.ent_coef) == (0.1, expected)
    train(script, "--env-id tictactoe --total-timesteps 1 --update-epochs 1")
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "--num-steps" in line)
    assert line.split(": ")[-1] == (
        "--num-selfplay-envs 512 --action-repeat 1 --num-steps 16 --num-minibatches 16 --optimizer adam "
        "--learning-rate 0.004 --gae-lambda 0.8 --ent-coef 0.25 --no-anneal-entropy --reward-scale 1.0 "
        "--snapshot-steps 500000"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('"ent_coef": 0.3,', '"ent_coeff": 0.3,'), r"'ent_coeff'.*Did you mean 'ent_coef'"),
        (('    "poker": {', '    "pokr": {'), r"'pokr'.*Did you mean 'poker'"),
        (("PRESETS = Args.presets = {", "PRESETS = {"), "has no presets"),
    ],
)
def test_a_slip_in_the_presets_is_refused(change, message):
    with pytest.raises(UserError, match=message):
        train_args(edited(ppo_selfplay, change), "")


def test_help_starts_with_ten_flags_and_lists_each_flag_once(capsys):
    with pytest.raises(SystemExit):
        train_args(ppo_league, "--env-id tictactoe --help")
    text = capsys.readouterr().out
    listed = re.findall(r"^  --([\w-]+)", text, re.M)
    assert sorted(listed) == sorted(name.replace("_", "-") for name in defaults.script_defaults(ppo_league.Args))
    assert re.findall(r"^  --([\w-]+)", text.split("The algorithm")[0], re.M) == listed[:10]
    assert "the weight of the entropy bonus (default: 0.3)" in " ".join(text.split())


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


NETWORKS = ["--env-id duel", "--env-id duel --recurrent", "--env-id connect4", "--env-id tictactoe --agent cnn"]


def first_learner(script, flags):
    args = train_args(script, flags)
    args.check()
    return League(args, script.Agent).add_learner("main", "main", partial(script.make_optimizer, args), 0, 1, 8)


@pytest.mark.parametrize("flags", [*NETWORKS, "--env-id openspiel/othello"])
def test_an_edit_to_the_starting_weights_acts_and_needs_no_name(flags):
    script = edited(ppo_selfplay, ("nn.init.zeros_(layer.bias)", "nn.init.constant_(layer.bias, 0.25)"))
    network = first_learner(script, flags).network
    assert type(network.module) is script.Agent and network.agent in ("mlp", "cnn", "resnet", "columns")
    biases = [weight for name, weight in network.named_parameters() if name.endswith(".bias")]
    assert len(biases) >= 6 and all((bias == 0.25).all() for bias in biases)


@pytest.mark.parametrize("flags", NETWORKS)
def test_an_edit_to_the_layers_acts_behind_any_trunk_and_resumes(flags):
    script = edited(ppo_selfplay, RELU)
    first = train(script, f"{flags} {TINY} --total-timesteps 1").league.learners[0].network
    again = train(script, "--resume run").league.learners[0].network
    assert type(again.actor[1]) is torch.nn.ReLU and again.agent == "mine:Agent"
    assert type(again.trunk) is type(first_learner(ppo_selfplay, flags).network.trunk)
    torch.testing.assert_close(again.state_dict(), first.state_dict())


def test_the_optimiser_sees_the_agents_names_and_anneals_each_group_from_its_own_rate():
    script = edited(
        ppo_selfplay,
        (
            "        return Soap(network.parameters(), args.learning_rate, weight_decay=args.weight_decay)",
            "        last = [weight for name, weight in network.named_parameters() if name.startswith('actor.4')]\n"
            "        groups = [{'params': last, 'lr': 1e-5}, {'params': network.critic.parameters()}]\n"
            "        return Soap(groups, args.learning_rate)",
        ),
    )
    for flags, rate in (
        (f"{SHORT} --optimizer soap --learning-rate 0.01", 0.01),
        ("--resume run --total-timesteps 900 --learning-rate 0.02", 0.02),
    ):
        learner = train(script, flags).league.learners[0]
        slow, fast = learner.optimizer.param_groups
        assert slow["params"][0] is learner.network.module.actor[4].weight
        assert 0 < fast["lr"] < 0.5 * rate and slow["lr"] == pytest.approx(fast["lr"] / rate * 1e-5)
    moved = {
        name for name, weight in learner.network.state_dict().items() if (weight != learner.start_weights[name]).any()
    }
    assert {name for name in moved if "actor" in name} == {"module.actor.4.weight", "module.actor.4.bias"}


@pytest.mark.parametrize("flags", ["", "--recurrent --chunk-length 3"])
def test_a_field_that_joins_the_batch_last_has_its_rows(flags):
    script = edited(
        ppo_selfplay,
        ("rollout.add(ready, actions, logprobs)", "rollout.add(ready, actions, logprobs, copy=logprobs)"),
        ("    average_logprobs: Tensor", "    copy: Tensor = torch.empty(0)\n    average_logprobs: Tensor"),
        ("    return batch\n", "    return batch._replace(copy=torch.from_numpy(learner.rollout.field('copy')))\n"),
        ("    log_ratio = ", "    assert torch.equal(batch.copy, batch.logprobs)\n    log_ratio = "),
    )
    assert train(script, f"{SHORT} {flags} --total-timesteps 1500").league.learners[0].decisions > 4 * 128


def test_a_script_gives_the_same_weights_in_a_notebook_under_a_debugger(monkeypatch):
    flags = f"{SHORT} --max-eval-workers 1"
    expected = train(edited(ppo_selfplay, RELU), f"{SHORT} --run-dir plain").league.learners[0].network.state_dict()
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    source = Path("mine.py").read_text().replace("Path(__file__).stem", "'cell'").split("if __name__")[0]
    exec(source, vars(notebook))
    sys.settrace(lambda *_: None)
    try:
        network = train(notebook, flags).league.learners[0].network
    finally:
        sys.settrace(None)
    torch.testing.assert_close(network.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.slow
def test_an_edited_script_gives_the_same_checkpoint_under_cprofile():
    edited(ppo_selfplay, RELU)
    for name, words in (("plain", []), ("profiled", ["-m", "cProfile", "-o", "profile"])):
        flags = f"{TINY} --total-timesteps 9000 --num-models 1 --run-dir {name}".split()
        subprocess.run([sys.executable, *words, "mine.py", *flags], check=True)
    plain, profiled = (load_checkpoint(*Path(name, "models").iterdir(), "mine:Agent") for name in ("plain", "profiled"))
    assert plain.key == profiled.key and scalars("profiled")["charts/trueskill"]


@pytest.mark.parametrize(
    "change",
    [
        RELU,
        (RETURN, RETURN.replace("flatten(1),", "flatten(1).clamp(-50, 50),")),
        (RETURN, RETURN.replace("flatten(1),", "flatten(1).tanh(),")),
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
    League(train_args(script, "--env-id microrts --agent gridnet"), script.Agent)
    assert "this script's Agent is not used" in capsys.readouterr().out


@pytest.mark.parametrize("edit", [".clamp(-50, 50)", ".mul(1.001)", " + (obs.max() > 50)", ".flip(1)"])
def test_a_checkpoint_is_called_mlp_only_if_it_plays_as_one(edit):
    script = edited(ppo_selfplay, (RETURN, RETURN.replace("flatten(1),", f"flatten(1){edit},")))
    assert first_learner(script, "--env-id duel").network.agent == "mine:Agent"


def test_checkpoints_are_refused_once_their_class_has_changed():
    train(edited(ppo_selfplay, RELU), SHORT)
    changed = edited(ppo_selfplay, ("nn.Tanh()]", "nn.ELU()]"))
    with pytest.raises(UserError, match="another version of mine:Agent"):
        evaluate(trueskill_eval, "--models-dir run --agent mine:Agent")
    with pytest.raises(UserError, match="another version of mine:Agent"):
        train(changed, "--resume run")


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
    network, mask = new_network(load_game("duel"), "mlp", [8]), torch.tensor([[1, 1, 0, 1]] * 6)
    obs = torch.randn(6, 3)
    expected = network(obs)[0].masked_fill(mask == 0, -torch.inf).softmax(-1)
    torch.testing.assert_close(network.action_log_probs(obs, mask).exp(), expected)
    torch.testing.assert_close(network.log_probabilities(obs, mask).exp(), expected.T)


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
        league.checkpoint(
            league.add_learner(name, role, partial(ppo_selfplay.make_optimizer, league.args), 0, 1, 8)
        ).save(Path(name))
    assert [load_checkpoint(Path(name)).is_main for name in ("champion", "main_hunter")] == [True, False]


def test_a_default_without_an_annotation_is_refused():
    script = edited(
        ppo_selfplay, ("    num_steps: Count = 128\n", "    hidden_sizes = (8,)\n    num_steps: Count = 128\n")
    )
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


def test_a_gradient_hook_acts():
    hook = "nn.init.zeros_(layer.bias).register_hook(torch.zeros_like)"
    network = train(edited(ppo_selfplay, ("nn.init.zeros_(layer.bias)", hook)), SHORT).league.learners[0].network
    assert not network.module.actor[0].bias.any()


def test_two_edited_architectures_are_rated_together():
    for name, layer in (("first", "nn.ReLU()]"), ("second", "nn.ELU()]")):
        train(edited(ppo_selfplay, ("nn.Tanh()]", layer), name=name), f"{SHORT} --num-models 0 --run-dir runs/{name}")
    evaluate(trueskill_eval, "--agent first:Agent second:Agent --max-games 200")
    assert {row["run"] for row in read_csv("runs/ratings/duel/leaderboard.csv")} == {"first", "second", ""}
