"""Games in worker processes, and games and workers that fail."""

import contextlib
import os
import subprocess
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import psutil
import pytest
import toy_games
from helpers import command, evaluate, query, read_csv, same_weights, scalars, train, wait_until
from test_ppo import advantages_of, feed

import league_eval
import ppo_league
import ppo_selfplay
import trueskill_eval
from cleanleague.games import load_game
from cleanleague.games.interface import Match, Seat
from cleanleague.games.zoo import ZooGame
from cleanleague.games.zoo.trials import Findings
from cleanleague.networks import new_network
from cleanleague.play.failures import Failures, GamesFailing
from cleanleague.play.jobs import LocalRunner
from cleanleague.play.roster import Roster
from cleanleague.play.workers import GameWorkers
from cleanleague.rating.dispatch import play_jobs
from cleanleague.storage.checkpoints import copy_weights
from cleanleague.training.rollout import Rollout
from cleanleague.util.processes import WorkerLost

SMALL = "--num-selfplay-envs 8 --num-steps 16 --num-models 1"
CALLERS = (Seat(), Seat())
failing_games = pytest.mark.failing_games


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["duel", "slimevolley", "microrts --train-maps basesWorkers8x8A --max-ticks 100"])
def test_lock_step_gives_the_same_run_as_no_workers(flags):
    flags = f"--env-id {flags} {SMALL} --num-bot-envs 3 --total-timesteps 4000 --phase-steps 100 --lock-step"
    alone, spread = (train(ppo_league, f"{flags} --num-workers {n} --run-dir {n}").league for n in (0, 2))
    assert spread.learners[1].resets > 0
    for first, second in zip(alone.learners, spread.learners, strict=True):
        assert same_weights(copy_weights(first.network), copy_weights(second.network))
    assert query("0/ledger.sqlite", "SELECT * FROM games") == query("2/ledger.sqlite", "SELECT * FROM games")


@pytest.mark.slow
def test_ready_batches_book_each_result_to_its_own_game_through_resets():
    flags = "--env-id lottery --num-bot-envs 4 --bots high --phase-steps 200 --idle-effort 1 --exploiter-start 0"
    run = train(ppo_league, f"{flags} --inference-batch-size 2 --total-timesteps 15000 --num-workers 2")
    games = query("run/ledger.sqlite", "SELECT first, outcome, ticks, seed FROM games")
    assert len(games) > 20
    for first, outcome, ticks, seed in games:
        assert (ticks, outcome * (1 if first == "high" else -1)) == ((5, 1) if seed % 2 else (500, -1))
    assert run.league.learners[1].resets > 2
    assert run.league.failures.dropped == 0


@pytest.mark.parametrize("lock_step", [False, True])
def test_a_slow_game_delays_the_others_only_in_lock_step(lock_step):
    with contextlib.closing(GameWorkers(load_game("zoo_games:Gated"), 2, lock_step).make_batch(2)) as batch:
        batch.start(0, CALLERS, 200)
        batch.start(1, CALLERS, 201)
        seen, finished = [], []

        def step():
            ready = batch.recv()
            seen.extend(ready.game.tolist())
            finished.extend(result.game for result in ready.finished)
            batch.send(np.zeros(len(ready.game), np.int64))

        wait_until(lambda: step() or (1 in seen and (lock_step or finished)))
        for _ in range(4):
            step()
        assert (seen.count(0), seen.count(1), finished) == ((1, 1, []) if lock_step else (4, 1, [0]))
        Path("open").touch()
        wait_until(lambda: step() or len(finished) == 2)
        assert seen.count(0) == seen.count(1) == 4


def test_no_forward_pass_exceeds_the_batch_limit():
    game, sizes = load_game("duel"), []
    network = new_network(game, "mlp", (256, 256))
    network.actor.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    roster = Roster(game, np.random.default_rng(0), max_rows=3)
    roster.add("big", network, 1, greedy=True)
    actions, _ = roster.act(np.full(8, roster.number("big")), np.ones((8, 3), np.float32), np.eye(4)[[0, 1, 2, 3] * 2])
    assert (sizes, actions.tolist()) == ([3, 3, 2], [0, 1, 2, 3] * 2)


@pytest.mark.parametrize(
    ("seconds", "cpu_share", "cores", "workers"), [(1e-5, 1, 8, 0), (1e-3, 1, 8, 8), (1e-3, 1, 1, 0), (0.1, 0.25, 2, 8)]
)
def test_the_default_number_of_workers_suits_the_game_and_the_cores(seconds, cpu_share, cores, workers):
    assert ZooGame("zoo_games:Script", Findings(False, {}, seconds, cpu_share)).training_workers(cores) == workers
    assert load_game("slimevolley").training_workers(cores) == 0


def test_a_dropped_games_last_decision_is_not_trained_on_and_is_no_ending():
    rollout = Rollout(toy_games.Duel(), 1, 2)
    rollout.start_game(0, (True, False))
    feed(rollout, 0, 0, 0, label=2)
    feed(rollout, 0, 1, 1, label=8)
    rollout.drop_game(0)
    rollout.start_game(0, (True, False))
    feed(rollout, 0, 100, 0, label=1000)
    assert advantages_of(rollout) == [1 + 0.5 * 8 - 2]


@failing_games
def test_the_limit_is_most_of_the_last_hundred():
    failures = Failures()
    for _ in range(200):
        failures.add_finished()
        failures.add("Error: half of them")
        failures.add("")
    with pytest.raises(GamesFailing, match="The latest: Error: one too many"):
        failures.add("Traceback:\n  line\nError: one too many\n")
    assert failures.dropped == 401


@failing_games
@pytest.mark.parametrize(
    ("flags", "one_in", "shown"),
    [
        ("zoo_games:Fragile --num-workers 0", 5, "in go_wrong"),
        ("zoo_games:Fragile --num-workers 2", 5, "in go_wrong"),
        ("zoo_games:Dying --num-workers 2", 40, "died, with exit code 3"),
        ("brittle --num-workers 0", 20, "in outcome"),
        ("brittle --num-workers 1", 20, "in outcome"),
    ],
)
def test_training_drops_failed_games_counts_them_and_goes_on(flags, one_in, shown, capsys):
    steps = 3000 if "brittle" in flags else 800
    run = train(ppo_selfplay, f"--env-id {flags} {SMALL} --total-timesteps {steps}")
    seeds = [seed for (seed,) in query("run/ledger.sqlite", "SELECT seed FROM games")]
    assert len(seeds) > 40
    assert all(seed % 2**31 % one_in if "zoo" in flags else seed % one_in for seed in seeds)
    (learner,), dropped = run.league.learners, run.league.failures.dropped
    assert 0 <= learner.games_started.total() - len(seeds) - dropped <= 4
    assert scalars("run")["charts/dropped_games"][-1][1] == dropped > 0
    errors = capsys.readouterr().err
    assert (errors.count(shown), errors.count(f"{dropped} games were dropped")) == (1, 1)
    assert "A broken game was used again" not in errors


@failing_games
def test_a_worker_that_hangs_is_replaced_and_says_where(capfd):
    run = train(
        ppo_selfplay, f"--env-id zoo_games:Hanging {SMALL} --total-timesteps 500 --num-workers 1 --worker-timeout 2"
    )
    assert run.league.failures.dropped == 4
    errors = capfd.readouterr().err
    assert "made no progress for 2 s" in errors
    assert "in go_wrong" in errors


@failing_games
def test_a_run_whose_games_mostly_fail_stops_and_can_be_resumed():
    step = train(ppo_selfplay, f"--env-id zoo_games:Fragile {SMALL} --total-timesteps 300").league.global_step
    Path("always").touch()
    with pytest.raises(GamesFailing, match=r"(?s)the game's own fault.*--resume run"):
        train(ppo_selfplay, "--resume run --total-timesteps 1e6")
    Path("always").unlink()
    league = train(ppo_selfplay, "--resume run --total-timesteps 1000").league
    assert league.global_step >= 1000 > step
    assert league.failures.dropped > 51


@failing_games
def test_a_tournament_plays_other_games_in_place_of_failed_ones(capsys):
    Path("fragile.py").write_text("from zoo_games import Fragile\nBOTS = dict(zero=lambda *_: 0)")
    for num_games in (150, 200):
        evaluate(league_eval, f"--env-id fragile:Fragile --evals zero random --num-games {num_games}")
    games = query("ratings/fragile-Fragile/ledger.sqlite", "SELECT first, seed FROM games")
    assert len({seed for _, seed in games if seed % 2**31 % 5}) == len(games) == 200
    assert sum(first == "zero" for first, _ in games) == 100
    assert [row["games"] for row in read_csv("ratings/fragile-Fragile/leaderboard.csv")] == ["200"] * 2
    errors = capsys.readouterr().err
    assert errors.count("games were dropped") == errors.count("in go_wrong") == 2


@failing_games
def test_a_tournament_that_loses_a_worker_has_the_same_games_as_one_that_does_not(capsys):
    Path("dying.py").write_text("from zoo_games import DyingOnce\nBOTS = dict(zero=lambda *_: 0)")
    for workers in (1, 0):
        flags = f"--num-workers {workers} --output-dir {workers}"
        evaluate(league_eval, f"--env-id dying:DyingOnce --evals zero random --num-games 100 {flags}")
    first, second = (query(f"{n}/dying-DyingOnce/ledger.sqlite", "SELECT * FROM games") for n in (0, 1))
    assert first == second
    assert "64 games were dropped" in capsys.readouterr().err


@failing_games
def test_a_game_that_always_kills_its_worker_is_found_and_passed_by():
    class Doomed:
        count = 2

        def submit(self, job, game, checkpoints, matches, quiet):
            future = Future()
            if any(match.seed == 3 for match in matches):
                future.set_exception(WorkerLost("It died."))
            else:
                future.set_result(job(game, checkpoints, matches))
            return future

    jobs = [[Match(("low", "high"), seed) for seed in seeds] for seeds in ([1, 2], [3, 4], [5])]
    played = list(play_jobs(load_game("duel"), iter(jobs), lambda _: {}, Doomed(), Failures()))
    assert [match.seed for asked, _ in played for match in asked] == [1, 2, 3, 4, 5]
    assert [record.seed if record.seed < 9 else "other" for _, own in played for record in own] == [1, 2, "other", 4, 5]


@failing_games
def test_a_machine_that_takes_many_jobs_with_it_is_one_failure():
    class Node:
        count, submitted = 64, 0

        def submit(self, job, *arguments):
            future, self.submitted = Future(), self.submitted + 1
            future.set_exception(WorkerLost("Gone.")) if self.submitted <= 64 else future.set_result(job(*arguments))
            return future

    node, failures, jobs = Node(), Failures(), ([Match(("low", "high"), seed)] for seed in range(70))
    played = play_jobs(load_game("duel"), jobs, lambda _: {}, node, failures)
    first = next(played)
    assert (node.submitted, failures.dropped) == (70 + 64, 64)
    assert [record.seed for _, records in (first, *played) for record in records] == list(range(70))


@failing_games
def test_a_tournament_stops_at_a_bot_that_always_raises(capsys):
    Path("bad_bot.py").write_text("from zoo_games import Script\nBOTS = dict(bad=lambda *_: 1 / 0)")
    with pytest.raises(GamesFailing, match="ZeroDivisionError"):
        evaluate(league_eval, "--env-id bad_bot:Script --evals bad random")
    assert "bad_bot.py" in capsys.readouterr().err


@failing_games
def test_a_game_without_chance_that_always_fails_is_left_out(capsys):
    Path("picky.py").write_text(
        "from zoo_games import Script\nBOTS = dict(zero=lambda *_: 0, one=lambda *_: 1, also_one=lambda *_: 1)\n"
        "class Game(Script):\n    def step(self, action):\n"
        "        self.first = action if self.now == 0 else self.first\n"
        "        assert (self.now, self.first, action) != (2, 0, 1)\n        super().step(action)"
    )
    evaluate(trueskill_eval, "--env-id picky:Game --evals zero one also_one")
    games = query("ratings/picky-Game/ledger.sqlite", "SELECT first, second FROM games")
    assert sorted(games) == [("also_one", "one"), ("also_one", "zero"), ("one", "also_one"), ("one", "zero")]
    assert capsys.readouterr().err.count("zero against one always fails") == 1


def test_a_job_after_a_lost_one_gets_a_new_process():
    with contextlib.closing(LocalRunner(1)) as workers:
        jobs = [workers.submit(*job) for job in ([os.getpid], [int, "x"], [os.getpid], [os._exit, 1], [os.getpid])]
        assert isinstance(jobs[1].exception(), ValueError)
        assert isinstance(jobs[3].exception(), WorkerLost)
        assert jobs[0].result() == jobs[2].result() != jobs[4].result()
    assert not psutil.pid_exists(jobs[4].result())


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_hung_workers_own_processes_end_with_it():
    with contextlib.closing(LocalRunner(1)) as workers:
        workers.submit(os.system, "echo $$ > pid; exec sleep 600")
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        sleeper = psutil.Process(int(Path("pid").read_text()))
    wait_until(lambda: is_gone(sleeper))


@pytest.mark.slow
def test_no_worker_outlives_a_killed_trainer_not_even_a_hung_one():
    flags = "--env-id zoo_games:Hanging --num-workers 2 --max-eval-workers 0 --run-dir run"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    with subprocess.Popen(command("ppo_selfplay.py", flags), env=environment) as trainer:
        try:
            wait_until(Path("hanging").exists)
            family = psutil.Process(trainer.pid).children(recursive=True)
            libraries = [each.path for member in family for each in member.memory_maps()]
        finally:
            trainer.kill()
    assert len(family) >= 2
    assert not any("libtorch" in path for path in libraries)

    wait_until(lambda: all(map(is_gone, family)))
