"""Everything that happens around a training loop: the clock, logging, saving and stopping."""

import contextlib
import math
import shlex
import signal
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, Self

from numba.core.event import TimingListener, install_listener

from cleanleague.checkpoints import SUFFIX, load_checkpoint
from cleanleague.cli import plain_values
from cleanleague.errors import require, warn
from cleanleague.games import load_game
from cleanleague.ledger import LEDGER_FILE, GameRecord, Ledger
from cleanleague.rating.fit import Rating
from cleanleague.rating.imports import read_anchors
from cleanleague.stepping.failures import GamesFailing
from cleanleague.tracking import Tracker, WandbMirror
from cleanleague.training.background import Background
from cleanleague.training.display import Display
from cleanleague.training.folder import RunFolder
from cleanleague.training.league import MAIN, League
from cleanleague.training.learner import Learner
from cleanleague.training.metrics import Metrics
from cleanleague.user_code import is_user_code
from cleanleague.workers import tune_process

SAVE_SECONDS = 30.0
LOG_SECONDS = 30.0
PATIENCE_SECONDS = 5.0
LOGGED_POINTS = 300  # Updates can come fifty times a second, and each logged point costs a few milliseconds.


class _Stopped(Exception):
    """A signal asked for the run to stop, and the loop has come to a safe point."""


class Run:
    """A context for the loop. Entering it starts or resumes the run, and leaving it saves the final state."""

    def __init__(self, league: League) -> None:
        self.league, self.args = league, league.args
        self._models: list[str] = []
        self._games: list[GameRecord] = []  # Not yet in the ledger.
        self._metrics = Metrics(league)
        self._signal: int | None = None
        self._ended_at: float | None = None

    @property
    def seconds(self) -> float:
        """Time spent training. Compiling is left out, or a first run would lose the start of its schedules."""
        compiling = self._compiler.duration if self._compiler.done else 0.0
        return float((self._ended_at or time.monotonic()) - self._started_at - compiling)

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by the clock, whichever is further on."""
        by_steps = self.league.global_step / self.args.total_timesteps if self.args.total_timesteps else 0.0
        by_clock = self.seconds / 60 / self.args.max_minutes if self.args.max_minutes else 0.0
        return min(max(by_steps, by_clock), 1.0)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._open(stack)
            self._stack = stack.pop_all()
        return self

    def _open(self, stack: contextlib.ExitStack) -> None:
        args, league = self.args, self.league
        tune_process(args.num_threads)
        for learner in league.learners:
            stack.callback(learner.arena.games.close)
        self._rating_game = args.rating_game()
        anchors = self._given_anchors()
        self._folder = stack.enter_context(contextlib.closing(RunFolder(args)))
        self.path = self._folder.path
        self._catch_signals(stack)
        state: dict[str, Any] = self._folder.read_state() if args.resume else {}
        self._ledger = stack.enter_context(contextlib.closing(Ledger(self.path / LEDGER_FILE, league.game)))
        if state:
            self._restore(state)
            anchors = {bot: Rating(*rating) for bot, rating in state["anchors"].items()}
        else:
            for learner in league.learners:  # Matchmaking needs someone in the pool from the first game.
                if learner.role == MAIN:
                    league.snapshot(learner)
        for game in (league.game, self._rating_game):
            self._folder.keep_maps(game)
        self._folder.write_config(args)
        workers = f" with --num-workers {league.num_workers}" if league.num_workers else ""
        print(f"{'Resuming' if state else 'Training'} on {league.device}{workers} in {self.path}", flush=True)

        self._wandb_id, mirror = state.get("wandb_id"), None
        if args.track:
            names = (args.wandb_project_name, args.wandb_entity, self.path.resolve().name)
            mirror = WandbMirror(*names, plain_values(args), self.path, self._wandb_id)
            self._wandb_id = mirror.run_id
        self._tracker = Tracker(self.path, league.global_step if state else None, mirror)
        stack.callback(self._tracker.close)
        self._background = Background(args, self._rating_game, self.path, self._tracker)
        stack.callback(self._background.close)
        self._background.rated = state.get("rated", {})
        self._background.start(anchors)
        for name in self._models:
            if (path := self._model_path(name)).exists():  # The user may have cleared some out.
                self._background.add(name, load_checkpoint(path, args.agent))
        self._display = stack.enter_context(contextlib.closing(Display(league, self._background.latest)))

        self._compiler = stack.enter_context(install_listener("numba:compiler_lock", TimingListener()))
        self._started_at = time.monotonic() - state.get("seconds", 0.0)
        self._logged_at = self._model_progress = self.progress
        self._logged_seconds = self.seconds
        if self.progress == 1:
            print("This run has reached its end. To train on, raise --total-timesteps or --max-minutes.")
        self._save()

    def _given_anchors(self) -> dict[str, Rating]:
        game = self._rating_game
        source = self.args.anchors or game.training_anchors
        if not source or self.args.resume:
            return {}
        bots = [name for name, bot in game.bots.items() if not bot.timed]  # Training leaves no core to think on.
        anchors = {name: rating for name, rating in read_anchors(source, [game]).items() if name in bots}
        require(anchors, f"{source} rates none of the bots that play during training: {', '.join(bots)}.")
        return anchors

    def _restore(self, state: dict[str, Any]) -> None:
        self.league.restore(state["league"], self.path)
        self._models = state["models"]
        self._ledger.drop_after(state["last_game"])  # Later games belong to training that was lost.
        for learner in self.league.learners:
            name = f"{learner.name}_{self.league.global_step}"
            if name in self._models and not self._model_path(name).exists():
                self.league.checkpoint(learner).save(self._model_path(name))

    def _catch_signals(self, stack: contextlib.ExitStack) -> None:
        def ask_to_stop(number: int, frame: FrameType | None) -> None:
            if self._signal == number == signal.SIGINT:  # A second Ctrl-C does not wait.
                raise KeyboardInterrupt
            self._signal = number

        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, ask_to_stop))

    def stop_if_asked(self) -> None:
        """Leaves the loop after Ctrl-C or SIGTERM. Call it wherever the weights are fit to be saved."""
        if self._signal:
            raise _Stopped

    def finish_update(self, learner: Learner, losses: Mapping[str, float]) -> None:
        """Count and log the batch that the learner has just trained on."""
        if not all(math.isfinite(value) for value in losses.values()):
            learner.require_finite()
        ticks = learner.rollout.drop_batch()
        self.league.global_step += ticks
        learner.steps += ticks
        learner.steps_since_snapshot += ticks
        learner.decisions += learner.rollout.batch_size
        self._metrics.add(learner, {**losses, "charts/learning_rate": learner.optimizer.param_groups[0]["lr"]})
        for match, result, *_ in learner.episodes:
            self._games.append(GameRecord.of(match, result, self.league.global_step))
        learner.episodes.clear()

    def continues(self) -> bool:
        """Whether to go round the loop again. Logs, checkpoints and saves first, when those are due."""
        progress, seconds, num_models = self.progress, self.seconds, self.args.num_models
        if progress == 1 or self._signal:
            return False
        if progress - self._logged_at >= 1 / LOGGED_POINTS or seconds - self._logged_seconds >= LOG_SECONDS:
            self._log()
        if int(progress * num_models) > int(self._model_progress * num_models):
            # An exploiter's weights mean most just before a reset, and the pool has those.
            self._write_models([learner for learner in self.league.learners if learner.role == MAIN], progress)
        elif self.league.unwritten or seconds - self._saved_seconds >= SAVE_SECONDS:
            self._save()
        self._background.collect()
        self._display.show(progress, seconds)
        return True

    def _log(self) -> None:
        self._logged_at, self._logged_seconds = self.progress, self.seconds
        if values := self._metrics.take():
            step = self.league.global_step
            self._tracker.log({**values, "charts/SPS": step / self.seconds, "global_step": step}, step)

    def _write_models(self, learners: list[Learner], progress: float) -> None:
        names = {f"{learner.name}_{self.league.global_step}": learner for learner in learners}
        new = [name for name in names if name not in self._models]
        self._models += new
        self._save()  # First, so that no model is ever ahead of the state. A resume writes any that is missing.
        for name in new:
            checkpoint = self.league.checkpoint(names[name])
            checkpoint.save(self._model_path(name))
            self._background.add(name, checkpoint, (self._model_progress, progress))
        self._model_progress = progress

    def _model_path(self, name: str) -> Path:
        return self.path / "models" / (name + SUFFIX)

    def _save(self) -> None:
        """The state goes last but for deletions, so that everything it lists is on disk at any moment."""
        for learner in self.league.learners:
            learner.require_finite()
        self.league.write_files(self.path)
        self._ledger.add(self._games)
        self._ledger.add(self._background.games, self._rating_game)
        self._games.clear()
        self._background.games.clear()
        self._tracker.flush()
        self._saved_seconds = self.seconds
        self._folder.write_state(
            {
                "league": self.league.state(),
                "seconds": self._saved_seconds,
                "models": self._models,
                "last_game": self._ledger.last_id(),
                "anchors": {bot: list(rating) for bot, rating in self._background.anchors.items()},
                "rated": self._background.rated,
                "wandb_id": self._wandb_id,
            }
        )
        self.league.remove_old_files(self.path)

    def _wait_for_background(self) -> None:
        tell_at = time.monotonic() + PATIENCE_SECONDS
        while (left := self._background.collect()) and not self._signal:
            if time.monotonic() > tell_at:
                print(f"The models are saved. Waiting for {left} ratings or videos; Ctrl-C skips them.", flush=True)
                tell_at = time.monotonic() + LOG_SECONDS
            time.sleep(0.05)

    def _evaluator_flags(self) -> str:
        args, words = self.args, ["--models-dir", str(self.path)]
        for flag, name in (("--env-id", args.env_id), ("--agent", args.agent)):
            words += [flag, name] if is_user_code(name) else []
        if self._rating_game.settings != load_game(args.env_id).settings:
            words += ["--eval-maps", *self._rating_game.options.maps, *["--partial-obs"] * args.partial_obs]
        return shlex.join(words)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._stack:
            if error is not None and not isinstance(error, _Stopped | GamesFailing):
                return  # The last saved state stands, since this one may be half changed.
            self._ended_at = time.monotonic()
            self._log()
            for learner in self.league.learners:
                learner.arena.matches.clear()
            self._write_models(self.league.learners, self.progress)
            if not error:
                self._wait_for_background()
            self._background.collect()
            self._save()
            self._display.show(self.progress, self.seconds, final=True)
        if dropped := self.league.failures.dropped:
            warn(f"{dropped:,} games were dropped unfinished in this run. None counts as a result.")
        resume = f"To carry on: python {shlex.quote(sys.argv[0])} --resume {shlex.quote(str(self.path))}"
        if isinstance(error, GamesFailing):
            raise GamesFailing(f"{error}\nThe run is saved. {resume}") from None
        if self._signal:
            print(f"Stopped and saved. {resume}", flush=True)
            raise SystemExit(128 + self._signal)
        print(f"Done. To rate the checkpoints: python trueskill_eval.py {self._evaluator_flags()}", flush=True)
