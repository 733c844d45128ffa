"""Fading shaped reward."""

import pytest
from helpers import open_run, train, train_args
from test_ppo import one_learner

import ppo_league
import ppo_selfplay
from cleanleague.games import load_game
from cleanleague.games.traits import GameOptions
from cleanleague.training.run import Run
from cleanleague.util.errors import UserError

ALONE = "--env-id duel --num-main-exploiters 0 --num-league-exploiters 0"


def test_shaping_fades_on_schedule(monkeypatch):
    shaping, make_batch = [], ppo_league.make_batch
    monkeypatch.setattr(ppo_league, "make_batch", lambda a, *rest: shaping.append(a.shaping) or make_batch(a, *rest))
    monkeypatch.setattr(Run, "progress", property(lambda run: run.league.learners[0].decisions / 256))
    train(ppo_league, f"{ALONE} --shaping 0.8 --shaping-ends 0.5")
    assert shaping == pytest.approx([0.8, 0.4, 0, 0])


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
        train_args(ppo_selfplay, "--shaping-ends 0.5").check()


def test_shaping_is_kept_when_a_win_pays_nothing(capsys):
    args = train_args(ppo_selfplay, "--env-id microrts --reward-weight 0 1 1 0.2 1 4")
    args.check()
    assert (args.shaping, args.shaping_ends) == (1, None)
    assert "A win pays 0" in capsys.readouterr().err
