import itertools
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from helpers import ROOT, save_player
from PIL import ImageColor
from slimevolleygym.slimevolley import BaselinePolicy, SlimeVolleyEnv

import cleanleague
from cleanleague.games import load_game
from cleanleague.games.interface import Match, Seat
from cleanleague.games.slimevolley import bots, physics
from cleanleague.rating.matches import both_seats, play_matches
from cleanleague.rating.video import record_video

GAME = load_game("slimevolley")


class OurServes:
    def __init__(self, seed):
        self.ball = np.zeros(1, physics.BALL)[0]
        self.ball["rng"] = seed

    def uniform(self, low, high):
        return physics.uniform(self.ball, float(low), float(high))


def reference(seed):
    env = SlimeVolleyEnv()
    env.game.np_random = OurServes(seed)
    return env, env.reset()


def action_of(buttons):
    forward, backward, jump = buttons
    return [GAME.original_action(action) for action in range(6)].index(
        [int(forward and not backward), int(backward and not forward), jump]
    )


@pytest.mark.parametrize("left_is_bot", [True, False])
@pytest.mark.parametrize("clumsiness", [0.0, 0.2, 1.0])
def test_whole_games_equal_slimevolleygym(left_is_bot, clumsiness):
    rng = np.random.default_rng(0)
    batch = GAME.make_batch(1)  # Reused, so that anything left over from a game would show in the next.
    for seed in range(5):
        env, obs = reference(seed)
        left_obs = env.game.agent_left.getObservation()
        policies = BaselinePolicy(), BaselinePolicy()
        batch.start(0, (Seat(), Seat("baseline" if left_is_bot else None)), seed)
        ready, score, done = batch.recv(), 0, False
        while not done:
            assert not ready.finished
            np.testing.assert_array_equal(ready.obs, np.float32([obs, left_obs])[: len(ready.obs)])
            chosen = [action_of(policy.predict(view)) for policy, view in zip(policies, (obs, left_obs), strict=True)]
            actions = np.where(rng.random(2) < clumsiness, rng.integers(6, size=2), chosen)[: len(ready.obs)]
            obs, reward, done, info = env.step(*map(GAME.original_action, actions))
            left_obs, score = info["otherObs"], score + reward
            batch.send(actions)
            ready = batch.recv()
            ours = batch.slimes[0, 1]
            assert (ours["x"], ours["y"]) == (env.game.agent_left.x, env.game.agent_left.y)
            assert (batch.balls[0]["x"], batch.balls[0]["y"]) == (env.game.ball.x, env.game.ball.y)
            if not done:
                assert ready.reward.tolist() == [reward, -reward][: len(actions)]
                assert ready.terminal[0] == (reward != 0)
        (result,) = ready.finished
        assert (result.score, result.outcome, result.ticks) == (score, np.sign(score), env.t)
        assert result.last_steps[0].reward == reward
        if reward:
            assert result.last_steps[0].cut_off_obs is None
        else:
            np.testing.assert_array_equal(result.last_steps[0].cut_off_obs, np.float32(obs))


def test_single_ticks_equal_slimevolleygym_in_rare_places():
    """Whole games seldom reach the fence's hole, the corners or the ceiling."""
    rng = np.random.default_rng(0)
    batch, (env, _) = GAME.make_batch(1), reference(0)
    ball, theirs = batch.balls[0], env.game
    for _ in range(5000):
        batch.start(0, (Seat(), Seat()), 0)
        theirs.np_random = OurServes(0)
        theirs.reset()
        ball["delay"] = theirs.delayScreen.life = 0
        place = (rng.choice([0, -23, 23]) + rng.uniform(-2, 2), rng.choice([3, 47]) + rng.uniform(-1, 2))
        for name, value in zip(("x", "y", "vx", "vy"), (*place, *rng.uniform(-25, 25, 2)), strict=True):
            ball[name] = value
            setattr(theirs.ball, name, value)
        assert physics.tick(ball, *batch.slimes[0]) == theirs.step()
        assert [ball[name] for name in ("x", "y", "vx", "vy")] == [
            getattr(theirs.ball, n) for n in ("x", "y", "vx", "vy")
        ]


def test_mirrored_play_gives_mirrored_observations():
    batch = GAME.make_batch(2)
    for game in range(2):
        batch.start(game, (Seat(), Seat()), 3)
    batch.balls["vx"][1] *= -1
    batch.balls["seen_vx"][1] *= -1
    rng, ticks = np.random.default_rng(0), 0
    while not (ready := batch.recv()).terminal.any():
        np.testing.assert_array_equal(ready.obs[:2], ready.obs[:1:-1])
        first, second = rng.integers(6, size=2)
        batch.send(np.array([first, second, second, first]))
        ticks += 1
    assert ticks > 50


def test_each_seat_has_its_own_action_repeat():
    batch = GAME.make_batch(1)
    batch.start(0, (Seat(action_repeat=2), Seat(action_repeat=3)), 0)
    seen = []
    for _ in range(5):
        ready = batch.recv()
        seen.append(list(zip(ready.seat.tolist(), ready.ticks.tolist(), strict=True)))
        batch.send(np.zeros(len(ready.seat), int))
    assert seen == [[(0, 0), (1, 0)], [(0, 2)], [(1, 3)], [(0, 2)], [(0, 2), (1, 3)]]


def test_baseline_weights_are_the_packages():
    policy = BaselinePolicy()
    np.testing.assert_array_equal(bots.baseline_weights(), np.column_stack([policy.weight, policy.bias]))


def test_each_bot_beats_those_listed_before_it():
    for weaker, stronger in itertools.combinations(GAME.bots, 2):
        records = play_matches(GAME, {}, both_seats(GAME, stronger, weaker, 50, seed=0))
        assert np.mean([r.score if r.first == stronger else -r.score for r in records]) > 0.5


@pytest.mark.parametrize("repeat", [1, 4])
def test_load_policy_plays_the_same_game_in_slimevolleygym(repeat):
    checkpoint = save_player("player.safetensors", "slimevolley", seed=3, repeat=repeat)
    policy = cleanleague.load_policy("player.safetensors")
    for seed in range(3):
        (env, obs), score, done, pressed = reference(seed), 0, False, set()
        policy.reset()
        while not done:
            buttons = policy.predict(obs)
            obs, reward, done, _ = env.step(buttons)
            score += reward
            pressed.add(tuple(buttons))
        (record,) = play_matches(GAME, {"us": checkpoint}, [Match(("us", "baseline"), seed)])
        assert (record.score, record.ticks) == (score, env.t)
        assert len(pressed) > 1


def test_video_needs_no_display_and_shows_every_tick(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setenv("PATH", "")
    match = Match(("random", "baseline"), 1)
    reader = imageio_ffmpeg.read_frames(str(record_video(GAME, {}, match, tmp_path / "a b" / "game.mp4")))
    assert next(reader)["size"] == (768, 384 + 48)
    frames = [hash(frame) for frame in reader]
    assert len(frames) == play_matches(GAME, {}, [match])[0].ticks
    assert len(set(frames)) > len(frames) / 2


def test_the_game_imports_neither_torch_nor_the_old_gym():
    code = (
        "import sys; from cleanleague.games import load_game; load_game('SlimeVolley-v0').make_batch(1);"
        "print(sorted({'torch', 'gym', 'cv2'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "[]"


def test_each_players_name_stands_beside_its_colour(tmp_path):
    def caption(*names):
        path = record_video(GAME, {}, Match(("random", "baseline"), 1), tmp_path / "game.mp4", names)
        _, first, *_ = imageio_ffmpeg.read_frames(str(path))
        return np.frombuffer(first, np.uint8).reshape(-1, 768, 3)[:48].reshape(2, 24, 768, 3).astype(int)

    lines = caption("a", "a much longer name")
    for line, colour in zip(lines, GAME.seat_colours, strict=True):
        np.testing.assert_allclose(line[12, 14], ImageColor.getrgb(colour), atol=50)
    short, long = (np.flatnonzero(line.max(2).min(0) < 128).max() for line in lines)
    assert short < 50 < 120 < long
