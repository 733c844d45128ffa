"""How ranks keep one league between them: they share what each saw in an update, and check that they still agree."""

import hashlib
import pickle
from typing import NamedTuple

import numpy as np
import torch

from cleanleague.storage.checkpoints import copy_weights
from cleanleague.training import ranks
from cleanleague.training.league import League
from cleanleague.training.learner import Episode, Learner
from cleanleague.util.errors import UserError
from cleanleague.util.user_code import is_user_code


class Drifted(UserError):
    """The ranks no longer hold the same weights and league."""


class Totals(NamedTuple):
    ticks: int
    seconds: float  # By rank 0's clock, or after a vote by the clock that is furthest on.
    signal: int | None  # One that any rank has had.


class _Report(NamedTuple):
    own: Totals
    dropped: int
    results: list[tuple[str, str, float]]
    episodes: bytes  # Only rank 0 spends the time to unpack them.


def _without_observations(episode: Episode) -> Episode:
    """An empty array still tells that the game was truncated."""
    steps = tuple(
        step if step.cut_off_obs is None else step._replace(cut_off_obs=np.empty(0))
        for step in episode.result.last_steps
    )
    return episode._replace(result=episode.result._replace(last_steps=steps))


class Agreement:
    def __init__(self, league: League) -> None:
        self._league = league
        self._dropped = league.failures.dropped

    def sync(self, learner: Learner, own: Totals) -> Totals:
        """Every rank books all results in the same order, and rank 0's learner gets all episodes."""
        if ranks.count() == 1:
            return own
        if is_user_code(learner.network.agent):  # Such as BatchNorm's statistics, which each rank gathers alone.
            ranks.average_buffers(learner.network)
        payoff, failures = self._league.payoff, self._league.failures
        episodes = pickle.dumps([_without_observations(each) for each in learner.episodes] if ranks.rank() else [])
        reports = ranks.gather(_Report(own, failures.dropped - self._dropped, payoff.take_held(), episodes))
        failures.dropped = self._dropped = self._dropped + sum(report.dropped for report in reports)
        for report in reports:
            for result in report.results:
                payoff.book(*result)
            if ranks.rank() == 0:
                learner.episodes += pickle.loads(report.episodes)
        signal = next((report.own.signal for report in reports if report.own.signal), None)
        return Totals(sum(report.own.ticks for report in reports), reports[0].own.seconds, signal)

    def vote(self, stop: bool, own: Totals) -> Totals | None:
        """The totals to stop with, if any rank wants to. Each votes once a rollout: at its end, or when it gives up."""
        if not ranks.average(torch.tensor(float(stop))):
            return None
        totals = ranks.gather(own)
        signal = next((each.signal for each in totals if each.signal), None)
        return Totals(0, max(each.seconds for each in totals), signal)

    def check(self) -> None:
        if ranks.count() == 1:
            return
        hashes = ranks.gather(self.hashes())
        for part, first in hashes[0].items():
            if others := [str(number) for number, own in enumerate(hashes) if own[part] != first]:
                raise Drifted(
                    f"The ranks have drifted apart: the {part} on rank {', '.join(others)} differ from rank 0's. "
                    "An edited script must call ranks.average_gradients, and draw league decisions from "
                    "league.shared_rng. Machines must have the same torch and the same kind of processor; "
                    "--optimizer adam is the less sensitive to that."
                )

    def hashes(self) -> dict[str, str]:
        league, weights = self._league, hashlib.sha256()
        for learner in league.learners:
            for array in copy_weights(learner.network).values():
                weights.update(array.tobytes())
        counts = [(learner.steps, learner.steps_since_snapshot, learner.resets) for learner in league.learners]
        scores = [[league.payoff.record(each.name, name) for name in league.pool()] for each in league.learners]
        records = repr((league.global_step, league.pool(), counts, scores))
        return {"weights": weights.hexdigest(), "league's records": hashlib.sha256(records.encode()).hexdigest()}
