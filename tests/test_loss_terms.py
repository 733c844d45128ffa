"""The teacher's KL penalty, UPGO and fading shaped reward."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import open_run, save_player, scalars, train, train_args
from test_ppo import one_learner

import cleanleague
import ppo_league
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.games.interface import GameOptions
from cleanleague.training.rollout import ENDED, UNKNOWN
from cleanleague.training.run import Run
from cleanleague.util.errors import UserError

ALONE = "--env-id duel --num-main-exploiters 0 --num-league-exploiters 0"


def test_upgo_by_hand():
    values, rewards = np.float32([1, 2, 4, 8, 4]), np.float32([1, 1, 2, 0, 99])
    ticks, next_row = np.int32([1, 1, 1, 2, 1]), np.int64([1, 2, 3, 4, UNKNOWN])
    # With gamma 0.5, the one-step returns are 2, 3, 6 and 1, so only row 3 falls short of its value.
    # Row 2 therefore stops at that value, 2 + 8 / 2 = 6. Row 1 goes on, 1 + 6 / 2 = 4, and row 0 too, 1 + 4 / 2 = 3.
    surprises = ppo_league.compute_advantages(values, rewards, ticks, next_row, 0.5, 0.0)
    returns = values + ppo_league.compute_upgo(surprises, ticks, next_row, 0.5)
    assert returns[:4].tolist() == [3, 4, 6, 1]
    assert ppo_league.compute_upgo(np.float32([1, 8]), ticks, np.int64([ENDED, ENDED]), 0.5).tolist() == [1, 8]


def test_the_kl_estimate_has_the_exact_value_and_gradient():
    # Four actions drawn at 3 : 1 from an older policy. The learner is now at 1 : 1, and the teacher at 1 : 9.
    logits, teacher, actions = torch.zeros(2, requires_grad=True), torch.tensor([0.1, 0.9]).log(), [0, 0, 0, 1]
    logprobs, old = logits.log_softmax(0), torch.tensor([0.75, 0.25]).log()
    estimate = ppo_league.sampled_kl(logprobs[actions], teacher[actions], (logprobs - old).exp()[actions])
    assert estimate.item() == pytest.approx(0.5 * math.log(5) + 0.5 * math.log(5 / 9))
    estimate.backward()
    assert logits.grad.tolist() == pytest.approx([math.log(9) / 4, -math.log(9) / 4])


def test_both_terms_join_the_loss_by_their_weights():
    class Stub:
        def evaluate(self, *_):
            return torch.tensor([1.5, 0.9]).log(), torch.zeros(2), torch.zeros(2)

    def loss(**flags):
        return ppo_league.ppo_loss(ppo_league.Args(**flags), Stub(), batch)[0].item()

    batch = ppo_league.Batch(None, None, None, torch.zeros(2), torch.zeros(2), torch.tensor([3.0, -1.0]))
    batch = batch._replace(upgo_advantages=torch.tensor([4.0, 2.0]), teacher_logprobs=torch.tensor([0.75, 0.9]).log())
    # UPGO's advantages are divided by the others' spread, 2, and the first ratio is clipped to 1.2.
    assert loss(upgo_coef=0.5) - loss() == pytest.approx(-0.5 * (1.2 * 2 + 0.9 * 1) / 2, abs=1e-6)
    kl = (1.5 * math.log(2) - 0.5 + 0.1) / 2
    assert loss(teacher=Path("any"), teacher_coef=0.3) - loss() == pytest.approx(0.3 * kl, abs=1e-6)


def test_a_batch_has_upgo_for_its_own_rows():
    args, league, learner = one_learner("--env-id duel --latest-fraction 1")
    with open_run(league) as run:
        ppo_selfplay.collect_rollout(args, run, learner)
    one_step = ppo_league.make_batch(ppo_league.Args(upgo_coef=1, gae_lambda=0), learner, 32)
    extra = (one_step.upgo_advantages - one_step.advantages).numpy()
    last = learner.rollout.decisions().next_row[learner.rollout.batch_rows()] == ENDED
    assert (extra.min(), extra[last].max()) == (0, 0)
    assert extra.max() > 0


def test_a_teacher_outweighs_the_reward_and_the_run_keeps_its_own_copy():
    save_player("meek.safetensors", action=0)  # Action 0 loses every duel.
    flags = f"{ALONE} --teacher meek.safetensors --teacher-coef 1 --no-anneal-teacher --upgo-coef 0.5"
    train(ppo_league, f"{flags} --total-timesteps 1000")
    Path("meek.safetensors").unlink()
    shutil.move("run", "moved")
    run = train(ppo_league, "--resume moved --total-timesteps 3000")
    policy = cleanleague.load_policy(f"moved/models/main_{run.league.global_step}.safetensors")
    assert policy.predict([0, 0.2, 1]) == 0
    curve = scalars("moved")["losses/teacher_kl"]
    assert curve[-1][1] < 10 < 50 < curve[0][1]
    assert run.league.fixed_opponents == []


def test_a_teacher_that_cannot_teach_is_refused():
    save_player("other.safetensors", "tictactoe")
    recurrent = Path(__file__).with_name("fixtures") / "v1/recurrent.safetensors"
    for flags, message in (
        ("--env-id duel --teacher other.safetensors", "plays tictactoe, not duel"),
        ("--env-id duel --teacher missing.safetensors", "no checkpoint file"),
        (f"--env-id tictactoe --teacher {recurrent}", "has a memory"),
    ):
        with pytest.raises(UserError, match=message):
            train(ppo_league, flags)
    assert not Path("run").exists()


def test_shaping_and_the_teacher_fade_on_schedule(monkeypatch):
    save_player("teacher.safetensors")
    shaping, teaching, make_batch, update = [], [], ppo_league.make_batch, ppo_league.update
    monkeypatch.setattr(ppo_league, "make_batch", lambda a, *rest: shaping.append(a.shaping) or make_batch(a, *rest))
    monkeypatch.setattr(ppo_league, "update", lambda a, *rest: teaching.append(a.teacher_coef) or update(a, *rest))
    monkeypatch.setattr(Run, "progress", property(lambda run: run.league.learners[0].decisions / 256))
    train(ppo_league, f"{ALONE} --shaping 0.8 --shaping-ends 0.5 --teacher teacher.safetensors --teacher-coef 4")
    assert (shaping, teaching) == (pytest.approx([0.8, 0.4, 0, 0]), [4, 3, 2, 1])


@pytest.mark.parametrize("shaping", [0, 0.25])
def test_faded_reward_keeps_the_whole_win_for_either_seat(shaping):
    args, league, learner = one_learner(
        f"--env-id costly --latest-fraction 1 --num-steps 64 --shaping {shaping} --gamma 0"
    )
    with open_run(league) as run:
        for _ in range(2):  # The second batch reuses the rows of the first.
            ppo_selfplay.collect_rollout(args, run, learner)
            batch, rewards = ppo_selfplay.make_batch(args, learner, 32), learner.rollout.decisions().rewards
            pairs = zip(rewards[learner.rollout.batch_rows()], (batch.values + batch.advantages).tolist(), strict=True)
            # Each move costs 5, and the result is added to the last.
            assert {(own, round(faded, 3)) for own, faded in pairs} == {(o - 5, o - 5 * shaping) for o in (-1, 0, 1)}
            learner.rollout.drop_batch()


def test_each_game_says_what_a_win_pays():
    assert load_game("microrts", GameOptions(reward_weight=(7, 1, 1, 1, 1, 1))).win_reward == 7
    with pytest.raises(UserError, match="no shaping to fade"):
        ppo_selfplay.check_args(train_args(ppo_selfplay, "--shaping-ends 0.5"))


def test_shaping_is_kept_when_a_win_pays_nothing(capsys):
    args = train_args(ppo_selfplay, "--env-id microrts --reward-weight 0 1 1 0.2 1 4")
    ppo_selfplay.check_ppo_args(args)
    assert (args.shaping, args.shaping_ends) == (1, None)
    assert "A win pays 0" in capsys.readouterr().err
