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

from cleanleague.games.table_batch import between_games
from cleanleague.play.failures import GamesFailing
from cleanleague.storage.run_folder import read_state, reading_state
from cleanleague.training import ranks
from cleanleague.training.agreement import Agreement, Drifted, Totals
from cleanleague.training.league import MAIN, League
from cleanleague.training.learner import Learner
from cleanleague.training.live_rating import Summary, summarise
from cleanleague.training.normalising import update_statistics
from cleanleague.training.output import RunOutput
from cleanleague.training.restarts import mark_finished, mark_unfinished
from cleanleague.util.command_line import hints
from cleanleague.util.cpu import collecting_seldom
from cleanleague.util.errors import UserError, warn
from cleanleague.util.interrupts import exit_status, reconnect_output

SAVE_SECONDS = 30.0
LOG_SECONDS = 30.0
CHECK_SECONDS = 30.0
PATIENCE_SECONDS = 5.0
LOGGED_POINTS = 300  # Updates can come fifty times a second, and each logged point costs a few milliseconds.
LOOK_UP_SECONDS = 0.25
LONG_ROLLOUT_SECONDS = 2.0  # A rollout that has lasted this long shows its progress.
OVERTIME_SECONDS = 2.0  # How far past --max-minutes a rollout may go before it is dropped.
HUGE_REWARD = 1e15  # Summed over a game and then squared in the value loss, it comes near the largest float32.


class _Stopped(BaseException):
    """A signal or the clock has asked the run to stop. It is no `Exception`, which would count as a game's failure."""


class Run:
    """A context for the loop. Entering it starts or resumes the run, and leaving it saves the final state."""

    def __init__(self, league: League, save_on_exit: Sequence[Learner]) -> None:
        """The learners in `save_on_exit` get a last model when the run ends or is stopped."""
        self.league, self.args, self._save_on_exit = league, league.args, save_on_exit
        self._signal: int | None = None
        self._ended_at: float | None = None
        self._look_up_at = 0.0
        self._summary: Summary | None = None

    @property
    def seconds(self) -> float:
        """Time spent training. numba's compiling is left out, or a first run would lose the start of its schedules."""
        compiling = self._compiler.duration if self._compiler.done else 0.0
        return float((self._ended_at or time.monotonic()) - self._started_at - compiling)

    @property
    def progress(self) -> float:
        """From 0 to 1, by steps or by the clock, whichever is further on. It is the same on every rank."""
        return self._progress_at(self.seconds if ranks.count() == 1 else self._totals.seconds)

    @property
    def summary(self) -> Summary:
        """How the main agent's model scores against the game's bots: now, or after the run, at its end."""
        if not self._summary or self._summary.steps != self.league.global_step:
            self._summary = summarise(self.league, self.seconds, self._output.ratings if self._output else None)
        return self._summary._replace(seconds=self.seconds)

    def _progress_at(self, seconds: float) -> float:
        by_steps = self.league.global_step / self.args.total_timesteps if self.args.total_timesteps else 0.0
        by_clock = seconds / 60 / self.args.max_minutes if self.args.max_minutes else 0.0
        return min(max(by_steps, by_clock), 1.0)

    @property
    def _stopping(self) -> int | None:
        """A rank cannot stop by itself, so ranks learn of a signal together, in a vote or after an update."""
        return self._signal if ranks.count() == 1 else self._totals.signal

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._open(stack)
            self._stack = stack.pop_all()
        self._games_hook = between_games.set(self.stop_if_asked)
        return self

    def _open(self, stack: contextlib.ExitStack) -> None:
        args, league = self.args, self.league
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
        league.part_the_ranks()
        if self._output:
            self._output.open(state)
        self._catch_signals(stack)  # After W&B opens, so that a signal can end the wait for its last upload.
        ranks.start_training(league.device, args.rank_timeout)

        stack.enter_context(collecting_seldom())
        self._compiler = stack.enter_context(install_listener("numba:compiler_lock", TimingListener()))
        self._agreement, self._totals = Agreement(league), Totals(0, seconds, None)
        self._started_at = time.monotonic() - self._totals.seconds
        self._logged_at = self.progress_at_last_model = self.progress
        self._logged_seconds = self._check_after = self._updated_seconds = self._totals.seconds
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
        """Leaves the loop after Ctrl-C or SIGTERM, or in a rollout that outlasts --max-minutes, and shows progress.

        Call it wherever the weights are fit to be saved.
        """
        if self._stopping:
            raise _Stopped
        if time.monotonic() > self._look_up_at:
            self._look_up()

    def _look_up(self) -> None:
        self._look_up_at = time.monotonic() + LOOK_UP_SECONDS
        seconds, limit = self.seconds, self.args.max_minutes
        in_rollout = not any(learner.rollout.full for learner in self.league.learners)
        if in_rollout and (self._signal or (limit and seconds > 60 * limit + OVERTIME_SECONDS)):
            if ranks.count() == 1:
                raise _Stopped
            if ranks.is_before_exchange():
                self._vote(stop=True)
        if self._output and not self._signal:
            is_long = in_rollout and seconds - self._updated_seconds > LONG_ROLLOUT_SECONDS
            self._output.show(self._progress_at(seconds), seconds, in_long_rollout=is_long)

    def _vote(self, stop: bool = False) -> None:
        """Ranks whose rollouts are complete vote before their first exchange, so none waits for one that has left."""
        ranks.before_next_exchange(None)
        if totals := self._agreement.vote(stop, Totals(0, self.seconds, self._signal)):
            self._totals = totals
            raise _Stopped

    def finish_update(self, learner: Learner, losses: Mapping[str, float]) -> None:
        """Count and log the batch that the learner has just trained on, over all ranks."""
        if not all(math.isfinite(value) for name, value in losses.items() if name.endswith(("_loss", "entropy"))):
            raise self._overflow(learner) or learner.no_longer_finite("losses")
        self.league.try_saving(learner)
        update_statistics(learner)
        self._totals = self._agreement.sync(learner, Totals(learner.rollout.drop_batch(), self.seconds, self._signal))
        self.league.global_step += self._totals.ticks
        learner.steps += self._totals.ticks
        learner.steps_since_snapshot += self._totals.ticks
        learner.decisions += learner.rollout.batch_size * ranks.count()
        if self.progress:
            self.league.expected_steps = self.league.global_step / self.progress
        if self._output:
            self._output.add_update(learner, losses)
        learner.episodes.clear()
        self._updated_seconds = self.seconds
        ranks.before_next_exchange(self._vote)

    def _overflow(self, learner: Learner) -> UserError | None:
        """The error for rewards that no learning rate could cope with."""
        largest = learner.rollout.largest_reward()
        scale = getattr(self.args, "reward_scale", 1.0)
        if not largest * scale > HUGE_REWARD:
            return None
        advice = "Have the game pay smaller rewards" if largest > scale else f"Lower --reward-scale from {scale:g}"
        return UserError(
            f"A reward of {largest:g} has overflowed the losses of {learner.name}, so nothing more was saved. "
            f"{advice}, and carry on from the last good state with --resume."
        )

    def continues(self) -> bool:
        """Whether to go round the loop again. It logs and saves the resume state first, when those are due."""
        progress, seconds = self.progress, self.seconds
        ranks.before_next_exchange(None)
        if progress == 1 or self._stopping:
            return False
        if self._totals.seconds > self._check_after:  # A drift found only at the end would waste the whole run.
            self._check_after = self._totals.seconds + CHECK_SECONDS
            self._agreement.check()
        if progress - self._logged_at >= 1 / LOGGED_POINTS or seconds - self._logged_seconds >= LOG_SECONDS:
            self._log()
        if self.league.unwritten or seconds - self._saved_seconds >= SAVE_SECONDS:
            self._save()
        if self._output and not self._signal:  # Ctrl-C may have ended the program that reads the output.
            self._output.show(progress, seconds)
        ranks.before_next_exchange(self._vote)
        return True

    def _log(self) -> None:
        self._logged_at, self._logged_seconds = self.progress, self.seconds
        if self._output:
            self._output.log(self.seconds, final=self._ended_at is not None)

    def save_models(self, learners: Sequence[Learner]) -> None:
        """Write each learner's `model` to models/, where it is rated in the background."""
        self._saved_seconds, progress = self.seconds, self.progress
        if self._output:
            self._output.write_models(learners, self._saved_seconds, (self.progress_at_last_model, progress))
        self.progress_at_last_model = progress

    def _save(self) -> None:
        self._saved_seconds = self.seconds
        if self._output:
            self._output.save(self._saved_seconds)
        self.league.unwritten.clear()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        between_games.reset(self._games_hook)  # Games that are played from here on must not be stopped.
        ranks.before_next_exchange(None)
        # When a rank is lost, an exchange on a CPU fails before it changes anything. On a GPU it may not.
        is_whole = isinstance(error, _Stopped | GamesFailing | Drifted | None) or (
            isinstance(error, ranks.RankLost) and self.league.device.type == "cpu"
        )
        was_cut_short = isinstance(error, _Stopped)
        failure = None if was_cut_short else error
        is_untrained = was_cut_short and not self.league.global_step
        with self._stack:
            if self._output:
                self._output.note_exit_code(exit_status(self._stopping) if self._stopping else int(failure is not None))
            if not is_whole:
                return False  # The last saved state stands, since this one may be half changed.
            self._ended_at = time.monotonic()
            for learner in self.league.learners:
                learner.network.eval()  # An update may have been cut short.
            self._log()
            for learner in self.league.learners:
                learner.arena.matches.clear()
                if self._output and ranks.count() == 1:  # The payoff has the games of an unfinished rollout already.
                    self._output.add_games(learner)
            self.save_models([each for each in self._save_on_exit if each.steps or each.role == MAIN])
            if not error:  # In a vote, only some ranks may have begun the update and moved BatchNorm's statistics.
                try:
                    self._agreement.check()
                except Drifted as drift:
                    failure = drift
            if self._output:
                if isinstance(failure, Drifted):
                    mark_unfinished(self.path, drifted=True)
                if not (failure or self._signal or self._stopping):
                    if is_untrained:
                        warn(
                            "--max-minutes ran out during the first rollout, so the models are untrained and are not "
                            "rated. Raise it, or use fewer envs, fewer --num-steps or more --num-workers."
                        )
                    self._output.health.check(final=True)
                self._output.wait_for_background(
                    lambda: bool(failure or self._signal or self._stopping or is_untrained), PATIENCE_SECONDS
                )
                self._save()
                if self._signal or self._stopping:
                    reconnect_output()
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
            raise SystemExit(exit_status(stopped_by))
        return was_cut_short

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
            print(output.closing_words(), flush=True)
