"""What happens around a training loop: the clock, when to log and save, and stopping."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from types import FrameType, TracebackType
from typing import Self

from numba.core.event import TimingListener, install_listener

from cleanleague.play.failures import GamesFailing
from cleanleague.storage.run_folder import read_state, reading_state
from cleanleague.training import ranks
from cleanleague.training.agreement import Agreement, Drifted, Totals
from cleanleague.training.league import MAIN, League
from cleanleague.training.learner import Learner
from cleanleague.training.normalising import update_statistics
from cleanleague.training.output import RunOutput
from cleanleague.training.restarts import mark_drifted, mark_finished
from cleanleague.util.command_line import hints
from cleanleague.util.cpu import tune_process
from cleanleague.util.errors import warn

SAVE_SECONDS = 30.0
LOG_SECONDS = 30.0
CHECK_SECONDS = 30.0
PATIENCE_SECONDS = 5.0
LOGGED_POINTS = 300  # Updates can come fifty times a second, and each logged point costs a few milliseconds.


class _Stopped(Exception):
    """A signal asked for the run to stop, and the loop has come to a safe point."""


class Run:
    """A context for the loop. Entering it starts or resumes the run, and leaving it saves the final state."""

    def __init__(self, league: League, save_on_exit: Sequence[Learner] | None = None) -> None:
        """The learners in `save_on_exit` get a last model when the run ends or is stopped.

        Without it, as in the first release's scripts, the run also takes the first snapshots and saves models itself.
        """
        self.league, self.args = league, league.args
        self._is_automatic = save_on_exit is None
        self._save_on_exit = league.learners if save_on_exit is None else save_on_exit
        self._signal: int | None = None
        self._ended_at: float | None = None

    @property
    def seconds(self) -> float:
        """Time spent training. numba's compiling is left out, or a first run would lose the start of its schedules."""
        compiling = self._compiler.duration if self._compiler.done else 0.0
        return float((self._ended_at or time.monotonic()) - self._started_at - compiling)

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by the clock, whichever is further on. It is the same on every rank."""
        seconds = self.seconds if ranks.count() == 1 else self._totals.seconds
        by_steps = self.league.global_step / self.args.total_timesteps if self.args.total_timesteps else 0.0
        by_clock = seconds / 60 / self.args.max_minutes if self.args.max_minutes else 0.0
        return min(max(by_steps, by_clock), 1.0)

    @property
    def _stopping(self) -> int | None:
        """A rank cannot stop by itself, so ranks learn of a signal together, after an update."""
        return self._signal if ranks.count() == 1 else self._totals.signal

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
        self._output: RunOutput | None = None

        def take_folder() -> RunOutput:
            self._output = RunOutput(league, stack)
            return self._output

        self.path = ranks.from_first(lambda: take_folder().path)
        state, seconds = read_state(args.resume) if args.resume else {}, 0.0
        if args.resume:
            with reading_state(args.resume):
                league.restore(state["league"], args.resume)
                seconds = float(state["seconds"])
        elif self._is_automatic:
            for learner in self._main_agents():
                league.snapshot(learner)
        league.part_the_ranks()
        if self._output:
            self._output.open(state)
        self._catch_signals(stack)  # After W&B opens, so that a signal can end the wait for its last upload.
        ranks.start_training(league.device, args.rank_timeout)

        self._compiler = stack.enter_context(install_listener("numba:compiler_lock", TimingListener()))
        self._agreement, self._totals = Agreement(league), Totals(0, seconds, None)
        self._started_at = time.monotonic() - self._totals.seconds
        self._logged_at = self.progress_at_last_model = self.progress
        self._logged_seconds = self._check_after = self._totals.seconds
        if self.progress == 1 and self._output:
            print("This run has reached its end. To train on, raise --total-timesteps or --max-minutes.")
        self._save()
        if self._output:
            hints["carry on"] = self._output.how_to_resume()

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
        if self._stopping:
            raise _Stopped

    def finish_update(self, learner: Learner, losses: Mapping[str, float]) -> None:
        """Count and log the batch that the learner has just trained on, over all ranks."""
        if not all(math.isfinite(value) for name, value in losses.items() if name.endswith(("_loss", "entropy"))):
            raise learner.no_longer_finite("losses")
        update_statistics(learner)
        self._totals = self._agreement.sync(learner, Totals(learner.rollout.drop_batch(), self.seconds, self._signal))
        self.league.global_step += self._totals.ticks
        learner.steps += self._totals.ticks
        learner.steps_since_snapshot += self._totals.ticks
        learner.decisions += learner.rollout.batch_size * ranks.count()
        if self._output:
            self._output.add_update(learner, losses)
        learner.episodes.clear()

    def continues(self) -> bool:
        """Whether to go round the loop again. It logs and saves the resume state first, when those are due."""
        progress, seconds, num_models = self.progress, self.seconds, self.args.num_models
        if progress == 1 or self._stopping:
            return False
        if self._totals.seconds > self._check_after:  # A drift found only at the end would waste the whole run.
            self._check_after = self._totals.seconds + CHECK_SECONDS
            self._agreement.check()
        if progress - self._logged_at >= 1 / LOGGED_POINTS or seconds - self._logged_seconds >= LOG_SECONDS:
            self._log()
        if self._is_automatic and int(progress * num_models) > int(self.progress_at_last_model * num_models):
            self.save_models(self._main_agents())
        elif self.league.unwritten or seconds - self._saved_seconds >= SAVE_SECONDS:
            self._save()
        if self._output:
            self._output.show(progress, seconds)
        return True

    def _log(self) -> None:
        self._logged_at, self._logged_seconds = self.progress, self.seconds
        if self._output:
            self._output.log(self.seconds)

    def save_models(self, learners: Sequence[Learner]) -> None:
        """Write each learner's `model` to models/, where it is rated in the background."""
        self._saved_seconds, progress = self.seconds, self.progress
        if self._output:
            self._output.write_models(learners, self._saved_seconds, (self.progress_at_last_model, progress))
        self.progress_at_last_model = progress

    def _main_agents(self) -> list[Learner]:
        return [learner for learner in self.league.learners if learner.role == MAIN]

    def _save(self) -> None:
        self._saved_seconds = self.seconds
        if self._output:
            self._output.save(self._saved_seconds)
        self.league.unwritten.clear()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # When a rank is lost, an exchange on a CPU fails before it changes anything. On a GPU it may not.
        is_whole = isinstance(error, _Stopped | GamesFailing | Drifted | None) or (
            isinstance(error, ranks.RankLost) and self.league.device.type == "cpu"
        )
        failure = None if isinstance(error, _Stopped) else error
        with self._stack:
            if self._output:
                self._output.note_exit_code(128 + self._stopping if self._stopping else int(error is not None))
            if not is_whole:
                return  # The last saved state stands, since this one may be half changed.
            self._ended_at = time.monotonic()
            self._log()
            for learner in self.league.learners:
                learner.arena.matches.clear()
                if self._output and ranks.count() == 1:  # The payoff has the games of an unfinished rollout already.
                    self._output.add_games(learner)
            self.save_models(self._save_on_exit)
            if not failure:
                try:
                    self._agreement.check()
                except Drifted as drift:
                    failure = drift
            if self._output:
                if isinstance(failure, Drifted):
                    mark_drifted(self.path)
                self._output.wait_for_background(
                    lambda: bool(failure or self._signal or self._stopping), PATIENCE_SECONDS
                )
                self._save()
                self._output.show(self.progress, self.seconds, final=True)
            stopped_by = self._stopping or self._signal
            if self._output and stopped_by:  # Before the wait for W&B, which a pre-empted job may not outlive.
                self._say_farewell(self._output, failure, stopped_by)
        if self._output and not stopped_by:
            self._say_farewell(self._output, failure, stopped_by)
        if failure:
            raise failure
        if self._stopping:
            with contextlib.suppress(ranks.RankLost):
                ranks.gather(None)  # torchrun would end rank 0 as soon as another has gone.
        if stopped_by:
            raise SystemExit(128 + stopped_by)

    def _say_farewell(self, output: RunOutput, failure: BaseException | None, stopped_by: int | None) -> None:
        if dropped := self.league.failures.dropped:
            warn(f"{dropped:,} games were dropped unfinished in this run. None counts as a result.")
        resume = output.how_to_resume()
        if failure:
            raise type(failure)(f"{failure}\nThe run is saved. {resume}") from None
        if stopped_by:
            print(f"Stopped and saved. {resume}", flush=True)
        else:
            mark_finished(self.path)
            print(f"Done. To rate the checkpoints: {output.how_to_rate()}", flush=True)
