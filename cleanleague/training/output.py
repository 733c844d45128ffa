"""What a run leaves behind: its state, models, ledger, curves and ratings. Under torchrun, only rank 0 has these."""

import contextlib
import shlex
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cleanleague.games import load_game
from cleanleague.games.flags import words_for
from cleanleague.rating.exact import can_be_exact, exact_exploitability
from cleanleague.rating.fit import Rating
from cleanleague.rating.results_files import read_anchors
from cleanleague.storage.checkpoints import MAIN, SUFFIX, load_checkpoint
from cleanleague.storage.ledger import LEDGER_FILE, Ledger, as_rated_in
from cleanleague.storage.own_runs import identify_run, keep_jars, remember_run
from cleanleague.storage.run_files import (
    ANCHORS_FILE,
    FINDINGS_COLUMNS,
    FINDINGS_FILE,
    RATED_IN,
    rules_of,
    was_rated_in,
)
from cleanleague.storage.run_folder import RunFolder, new_run_folder, reading_state
from cleanleague.storage.tables import write_table
from cleanleague.storage.tracking import Tracker
from cleanleague.storage.wandb_mirror import WandbMirror
from cleanleague.training import ranks
from cleanleague.training.display import Display
from cleanleague.training.hardware import idle_hint
from cleanleague.training.health import Health
from cleanleague.training.league import League
from cleanleague.training.learner import Learner
from cleanleague.training.live_rating import SCORE_KEY, LiveRating
from cleanleague.training.metrics import Metrics, prefix
from cleanleague.training.restarts import mark_unfinished
from cleanleague.util.command_line import command_for, flag_words, plain_values
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.files import plain_name
from cleanleague.util.user_code import folder_to_import_from, is_user_code

REMINDER_SECONDS = 30.0
EXACT_SHARE = 0.02
LONGEST_JOB_SECONDS = 600.0  # In a user's game, a rating game may never end though the training games do.


class RunOutput:
    def __init__(self, league: League, stack: contextlib.ExitStack) -> None:
        """Takes the run's folder. `stack` closes all that is opened."""
        self._league, self._args, self._stack = league, league.args, stack
        self._rating_game = league.args.rating_game()
        args = league.args
        if args.resume:  # Its curve must stay on one scale.
            self._rating_game = as_rated_in(args.resume / LEDGER_FILE, self._rating_game)
        self._anchors = self._given_anchors()
        self.path = args.resume or args.run_dir or new_run_folder(args.env_id, args.exp_name, args.seed)
        self._folder = stack.enter_context(contextlib.closing(RunFolder(self.path, bool(args.resume))))
        self._models: list[str] = []
        self._minutes: dict[str, float] = {}  # When each model was saved. Older runs did not keep this.
        self._rated: dict[str, list[float]] = {}
        self._games: list[tuple[Any, ...]] = []  # Not yet in the ledger. A `LedgerRow` takes far longer to make.
        self._metrics = Metrics(league)
        self._exact_seconds = 0.0

    def _given_anchors(self) -> dict[str, Rating]:
        game = self._rating_game
        source = self._args.anchors or game.training_anchors
        if not source or self._args.resume:
            return {}
        bots = [name for name, bot in game.bots.items() if not bot.timed]  # Training leaves no core to think on.
        anchors = {name: rating for name, rating in read_anchors(source, [game]).items() if name in bots}
        require(anchors, f"{source} rates none of the bots that play during training: {', '.join(bots)}.")
        return anchors

    def open(self, state: dict[str, Any]) -> None:
        """`state` is empty for a new run. Otherwise the league has been restored from it."""
        args, league, stack = self._args, self._league, self._stack
        self._ledger = stack.enter_context(contextlib.closing(Ledger(self.path / LEDGER_FILE, league.game)))
        with reading_state(self.path) if state else contextlib.nullcontext():
            self.health = Health(league, state.get("health"))
            if state:
                self._restore(state)
        for game in (league.game, self._rating_game):
            self._folder.keep_maps(game)
        flags, (run_id, wandb_id) = keep_jars(self.path, plain_values(args)), identify_run(self.path, bool(state))
        self._folder.write_config(run_id, flags, ranks.count(), league.game.training_bots)
        mark_unfinished(self.path)
        where = f"{ranks.count()} ranks ({league.device.type})" if ranks.count() > 1 else league.device
        workers = f" with --num-workers {league.num_workers}" if league.num_workers else ""
        print(f"{'Resuming' if state else 'Training'} on {where}{workers} in {self.path}", flush=True)
        for sentence in () if state or args.pretrain else league.game.guesses:
            print(sentence, flush=True)
        if league.spares_gpu:
            print("This network is so small that a GPU is likely to be slower. --cuda uses the GPU anyway.", flush=True)
        if hint := idle_hint(args, league.game, league.device, league.num_workers):
            print(hint, flush=True)
        if not state and (changed := args.changed_by_game()):
            words = [word for name in changed for word in flag_words(name, getattr(args, name))]
            print(f"{args.env_id} has changed these of the script's defaults: {shlex.join(words)}", flush=True)
        mirror = None
        if args.track:
            names = (args.wandb_project_name, args.wandb_entity, self.path.resolve().name)
            mirror = WandbMirror(*names, flags | {"world_size": ranks.count()}, self.path, wandb_id)
        remember_run(self.path, run_id, mirror.run_id if mirror else wandb_id, flags)
        self._tracker = Tracker(self.path, league.global_step if state else None, mirror)
        stack.callback(self._tracker.close)
        self.ratings = LiveRating(args, self._rating_game, self.path, self._tracker)
        stack.callback(self.ratings.close)
        self.ratings.rated = self._rated
        self.ratings.start(self._anchors)
        for name in self._models:
            if (path := self._model_path(name)).exists():  # The user may have cleared some out.
                try:
                    self.ratings.add(name, load_checkpoint(path, args.agent), self._minutes.get(name))
                except UserError as error:  # Training needs none of them.
                    warn(f"Skipped: {error}")
        self._display = stack.enter_context(contextlib.closing(Display(league, self.ratings.latest)))

    def _restore(self, state: dict[str, Any]) -> None:
        self._anchors = {bot: Rating(*rating) for bot, rating in state["anchors"].items()}
        self._models = [plain_name(name) for name in state["models"]]
        self._minutes = {name: float(minutes) for name, minutes in state.get("minutes", {}).items()}
        self._rated = state.get("rated", {})
        if not was_rated_in(self.path, self._rating_game):
            if self._rated:
                print("The game or its bots have changed since the last rating, so the models will be rated again.")
            self._rated = {}
            if not (self._args.anchors or self._rating_game.training_anchors):  # The run has measured them itself.
                self._anchors = {}
                (self.path / ANCHORS_FILE).unlink(missing_ok=True)
        if self._ledger.last_id() < state["last_game"]:
            warn(f"{self.path / LEDGER_FILE} has lost games since it was saved. Training does not need them.")
        self._ledger.drop_after(state["last_game"])  # Later games belong to training that was lost.
        for learner in self._league.learners:
            name = f"{learner.name}_{self._league.global_step}"
            if name in self._models and not self._model_path(name).exists():
                self._league.checkpoint(learner).save(self._model_path(name))

    def add_update(self, learner: Learner, losses: Mapping[str, float]) -> None:
        self._metrics.add(learner, {**losses, "charts/learning_rate": learner.optimizer.param_groups[0]["lr"]})
        self.add_games(learner)
        self.health.check()

    def add_games(self, learner: Learner) -> None:
        step = self._league.global_step
        self._games += [
            (*each.match.players, each.result.outcome, each.result.score, each.result.ticks, each.match.seed, step)
            for each in learner.episodes
        ]
        self.health.add(learner)

    def log(self, seconds: float, final: bool = False) -> None:
        if values := self._metrics.take():
            step = self._league.global_step
            clock = {"charts/SPS": step / seconds, "charts/minutes": seconds / 60, "global_step": step}
            self._tracker.log(values | self._exploitability(seconds, final) | clock, step)

    def _exploitability(self, seconds: float, final: bool) -> dict[str, float]:
        """Of each main agent's model, in a small game, as often as a small share of the run's time allows."""
        league, began, found = self._league, time.monotonic(), {}
        if final or self._exact_seconds <= EXACT_SHARE * seconds:
            for learner in league.learners:
                if learner.role == MAIN and can_be_exact(self._rating_game, learner.model):
                    learner.require_finite()
                    value = exact_exploitability(self._rating_game, learner.model, self._args.greedy)
                    found[f"{prefix(learner.name)}charts/exploitability"] = value
            # The first call also builds the tree.
            self._exact_seconds += (time.monotonic() - began) * (self._display.exploitability is not None)
            self._display.exploitability = found.get("charts/exploitability")
        return found

    def show(self, progress: float, seconds: float, final: bool = False, in_long_rollout: bool = False) -> None:
        self.ratings.collect()
        self._display.ladder = self.ratings.ladder.latest if self.ratings.ladder else ""
        self._display.show(progress, seconds, final, in_long_rollout)
        if final:
            self._display.close()

    def write_models(self, learners: Sequence[Learner], seconds: float, since: tuple[float, float]) -> None:
        """`since` is the run's progress at the models before these, and now."""
        names = {f"{learner.name}_{self._league.global_step}": learner for learner in learners}
        new = [name for name in names if name not in self._models]
        self._models += new
        self._minutes |= dict.fromkeys(new, seconds / 60)
        self.save(seconds)  # First, so that no model is ever ahead of the state. A resume writes any that is missing.
        for name in new:
            checkpoint = self._league.checkpoint(names[name])
            checkpoint.save(self._model_path(name))
            self.ratings.add(name, checkpoint, self._minutes[name], since)

    def _model_path(self, name: str) -> Path:
        return self.path / "models" / (name + SUFFIX)

    def save(self, seconds: float) -> None:
        """The state goes last but for deletions, so that everything it lists is on disk at any moment."""
        for learner in self._league.learners:
            learner.require_finite()
        self._league.write_files(self.path)
        self._ledger.add(self._games)
        self._ledger.add(self.ratings.games, self._rating_game)
        self._games.clear()
        self.ratings.games.clear()
        if findings := self._league.findings:
            rows = [(each.snapshot, each.score, each.main_score, each.verdict, each.closed_at) for each in findings]
            write_table(self.path / FINDINGS_FILE, FINDINGS_COLUMNS, rows)
        self._tracker.flush()
        self._folder.write_state(
            {
                "league": self._league.state(),
                "seconds": seconds,
                "models": self._models,
                "minutes": self._minutes,
                "last_game": self._ledger.last_id(),
                "anchors": {bot: list(rating) for bot, rating in self.ratings.anchors.items()},
                "rated": self.ratings.rated,
                "health": self.health.state(),
            }
        )
        if self._ledger.read_note(RATED_IN) != (rules := rules_of(self._rating_game)):
            self._ledger.write_note(RATED_IN, rules)
        self._league.remove_old_files(self.path)

    def wait_for_background(self, give_up: Callable[[], bool], patience: float) -> None:
        tell_at = time.monotonic() + patience
        left_before, moved_at = 0, 0.0
        while (left := self.ratings.collect()) and not give_up():
            if left != left_before:
                left_before, moved_at = left, time.monotonic()
            if self.health.games_seem_endless:
                print("The models are saved, but not rated, since their rating games might never end.", flush=True)
                return
            if not self.health.is_built_in and time.monotonic() - moved_at > LONGEST_JOB_SECONDS:
                warn(
                    f"No rating or video has finished in {LONGEST_JOB_SECONDS / 60:g} minutes, so the rest are "
                    "skipped. The models are saved. Check that the game has a time limit."
                )
                return
            if time.monotonic() > tell_at:
                print(f"The models are saved. Waiting for {left} ratings or videos; Ctrl-C skips them.", flush=True)
                tell_at = time.monotonic() + REMINDER_SECONDS
            time.sleep(0.05)

    def note_exit_code(self, code: int) -> None:
        if self._tracker.mirror:
            self._tracker.mirror.exit_code = code

    def closing_words(self) -> str:
        if self._rating_game.is_cooperative:
            return "Done. A cooperative game cannot be rated, so judge the run by charts/episodic_return."
        name, args, rating = f"{MAIN}_{self._league.global_step}", self._args, ""
        if name in self.ratings.scores:
            score = statistics.mean(self.ratings.scores[name].values())
            scale = args.anchors or self._rating_game.training_anchors or self.path / ANCHORS_FILE
            rating = (
                f"{name} scores {score:+.2f} a game against the bots ({SCORE_KEY}). Its TrueSkill is "
                f"{self.ratings.latest[MAIN]:.1f}, on the scale of {scale}.\n"
            ) + (self.ratings.ladder.sentence(name) if self.ratings.ladder else "")
        return f"{rating}Done. To rate the checkpoints: {self._how_to_rate()}"

    def _own_code(self) -> list[str]:
        """The flags without which another command would refuse to import the user's game or network."""
        named = (("--env-id", self._args.env_id), ("--agent", self._args.agent))
        return [word for flag, name in named if is_user_code(name) for word in (flag, name)]

    def how_to_resume(self) -> str:
        command = command_for()
        if ranks.count() > 1 and self._args.num_ranks == 1:
            nodes = " <the same options for the nodes>" * (ranks.count() > ranks.count_here())
            command = f"torchrun --nproc-per-node {ranks.count_here()}{nodes} {shlex.quote(sys.argv[0])}"
        return f"To carry on: {command} {shlex.join(['--resume', str(self.path), *self._own_code()])}"

    def _how_to_rate(self) -> str:
        args, words = self._args, ["--models-dir", str(self.path), *self._own_code()]
        if self._rating_game.settings != load_game(args.env_id).settings:
            words += words_for(self._rating_game.options, "rating")
        if args.rank_by != self._rating_game.rank_by and args.was_given("rank_by"):
            words += ["--rank-by", args.rank_by]
        command = f"{command_for('trueskill_eval')} {shlex.join(words)}"
        folder = folder_to_import_from(args.agent) or folder_to_import_from(args.env_id)
        if folder and not (folder / "trueskill_eval.py").is_file():
            return f"PYTHONPATH={shlex.quote(str(folder))} {command}"
        return command
