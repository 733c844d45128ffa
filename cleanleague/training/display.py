"""What a run shows in the terminal: a live panel, or a line now and then when output goes elsewhere."""

import datetime
import functools
import time
from collections.abc import Mapping

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cleanleague.training.league import MAIN, League

PANEL_SECONDS, LINE_SECONDS = 0.5, 30.0


class Display:
    def __init__(self, league: League, ratings: Mapping[str, float]) -> None:
        """`ratings` is filled in by others as the run goes on."""
        self._league, self._ratings = league, ratings
        console = Console()
        self._live = Live(console=console, auto_refresh=False) if console.is_terminal else None
        self._shown_at = time.monotonic()
        self._has_shown_a_rollout = self._is_closed = False
        self.exploitability: float | None = None  # The main agent's latest exact figure.
        self.ladder = ""  # Its latest scores against MCTS.
        self._told = {each.snapshot: each.verdict for each in league.findings}

    def show(self, progress: float, seconds: float, final: bool = False, in_long_rollout: bool = False) -> None:
        self._tell_of_findings()
        is_urgent = final or (in_long_rollout and not self._has_shown_a_rollout)
        if not is_urgent and time.monotonic() - self._shown_at < (PANEL_SECONDS if self._live else LINE_SECONDS):
            return
        self._shown_at = time.monotonic()
        step = self._league.global_step
        left = datetime.timedelta(seconds=round(seconds * (1 - progress) / progress)) if progress else "?"
        status = f"{progress:4.0%}  step {step:,}  {step / max(seconds, 1e-9):,.0f} steps/s  {left} left{self.ladder}"
        if self.exploitability is not None:
            status += f"  exploitability {self.exploitability:.3f}"
        if in_long_rollout:  # Its steps are counted only after the update.
            self._has_shown_a_rollout = True
            rollouts = [learner.rollout for learner in self._league.learners]
            status += f"  rollout {max(len(each.batch_rows()) / each.batch_size for each in rollouts):.0%}"
        if self._live:
            self._live.start()
            panel = Table.grid()
            for part in (ProgressBar(1.0, progress, width=64), Text(status), self._table()):
                panel.add_row(part)
            self._live.update(panel, refresh=True)
        else:
            rating = f"  trueskill {self._ratings[MAIN]:.1f}" if MAIN in self._ratings else ""
            print(f"{status}  pool {len(self._league.snapshots)}{rating}", flush=True)

    def _tell_of_findings(self) -> None:
        say = self._live.console.out if self._live else functools.partial(print, flush=True)
        for each in self._league.findings:
            if each.snapshot not in self._told:
                say(
                    f"{each.snapshot} is frozen with a score of {each.score:.0%}: {'a' if each.is_hole else 'no'} hole."
                )
            if each.verdict == "closed" != self._told.get(each.snapshot):
                say(f"{each.main} has closed the hole that {each.snapshot} found, at step {each.closed_at:,}.")
            if each.verdict == "open" and self._told.get(each.snapshot) == "closed":
                say(f"The hole that {each.snapshot} found is open again.")
            self._told[each.snapshot] = each.verdict

    def _table(self) -> Table:
        league = self._league
        table = Table("player", box=None)
        for heading in ("trueskill", "steps", "in pool", "resets", "score vs pool"):
            table.add_column(heading, justify="right")
        for learner in league.learners:
            met = [name for name in league.pool() if league.payoff.record(learner.name, name).games]
            table.add_row(
                Text(learner.name, "bold"),
                f"{self._ratings[learner.name]:.1f}" if learner.name in self._ratings else "-",
                f"{learner.steps:,}",
                str(len(league.snapshots_of(learner.name))),
                str(learner.resets),
                f"{league.payoff.scores(learner.name, met).mean():.0%}" if met else "-",
            )
        for bot in sorted(self._ratings.keys() & league.game.bots.keys(), key=lambda bot: -self._ratings[bot])[:6]:
            table.add_row(Text(bot), f"{self._ratings[bot]:.1f}", style="dim")
        return table

    def close(self) -> None:
        if self._live:
            self._live.stop()
        if not self._is_closed and (holes := [each for each in self._league.findings if each.verdict == "open"]):
            print(f"Holes that are still open: {', '.join(each.snapshot for each in holes)}.", flush=True)
        self._is_closed = True
