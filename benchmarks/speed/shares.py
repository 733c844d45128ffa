"""Where a trainer's time goes. It takes ppo_selfplay.py's flags, and runs alone or under torchrun."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

import ppo_selfplay
from cleanleague.cli import run_script
from cleanleague.cli.trainer import parse_args
from cleanleague.training import ranks
from cleanleague.training.learner import Learner
from cleanleague.training.run import Run

WARM_UP_UPDATES = 3


class Stopwatch:
    """Time spent in a nested part counts for that part alone."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._part, self._since = "bookkeeping", time.perf_counter()

    def switch(self, part: str) -> str:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        before, now = self._part, time.perf_counter()
        self.seconds[before] += now - self._since  # type: ignore[assignment]
        self._part, self._since = part, now
        return before

    def watch(self, part: str, owner: object, *names: str) -> None:
        def timed(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any) -> Any:
                outer = self.switch(part)
                result = function(*arguments)
                self.switch(outer)
                return result

            return call

        for name in names:
            setattr(owner, name, timed(getattr(owner, name)))


def main(args: ppo_selfplay.Args) -> None:
    stopwatch, train_once, updates = Stopwatch(), ppo_selfplay.train_once, 0

    def counted(args: ppo_selfplay.Args, run: Run, learner: Learner) -> None:
        nonlocal updates
        if updates == WARM_UP_UPDATES:
            stopwatch.watch("simulation", learner.arena.games, "start", "recv", "send")
            stopwatch.watch("inference", learner.arena, "act")
            stopwatch.watch("update", ppo_selfplay, "make_batch", "update")
            stopwatch.watch("communication and waiting", ranks, "average", "gather")
            stopwatch.switch("bookkeeping")
            stopwatch.seconds.clear()
        train_once(args, run, learner)
        updates += 1

    ppo_selfplay.train_once = counted
    ppo_selfplay.main(args)
    seconds = sum(ranks.gather(stopwatch.seconds), Counter[str]())
    if ranks.rank() == 0:
        print(f"An update takes {1000 * seconds.total() / ranks.count() / (updates - WARM_UP_UPDATES):.0f} ms:")
        for part, spent in seconds.most_common():
            print(f"  {spent / seconds.total():4.0%} {part}")


if __name__ == "__main__":
    run_script(lambda: main(parse_args(ppo_selfplay.Args, __doc__)))
