"""Hands a tournament's matches to workers, and plays again whatever a lost worker held."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from cleanleague.games.interface import Game, Match
from cleanleague.play.failures import Failures, GamesFailing
from cleanleague.play.jobs import JobRunner
from cleanleague.rating.matches import TRIES, is_timed, play_matches, substitute
from cleanleague.rating.symptoms import Symptoms
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.storage.ledger import LedgerRow
from cleanleague.util.errors import UserError
from cleanleague.util.processes import WorkerLost

LEAST_CPU_SHARE = 0.8


class Outcome(NamedTuple):
    records: list[LedgerRow]
    dropped: int
    first_report: str
    gave_up: GamesFailing | None
    symptoms: Symptoms | None = None


class Job(NamedTuple):
    asked: Sequence[Match]
    matches: Sequence[Match]  # Those that stand in for them.
    losses: int
    future: Future[Outcome]


def play_job(
    game: Game, checkpoints: Mapping[str, Checkpoint], matches: Sequence[Match], quiet: bool = False
) -> Outcome:
    """A bot that thinks by the wall clock is weaker on a busy machine, so its games count only if they had a core."""
    failures = Failures(quiet=True)
    for _ in range(TRIES):
        symptoms, wall, cpu = Symptoms(), time.perf_counter(), time.process_time()
        try:
            records = play_matches(game, checkpoints, matches, None, failures, symptoms.see, quiet)
        except GamesFailing as error:
            return Outcome([], failures.dropped, failures.first_report, error)
        share = (time.process_time() - cpu) / (time.perf_counter() - wall)
        if share >= LEAST_CPU_SHARE or not any(is_timed(game, match) for match in matches):
            return Outcome(records, failures.dropped, failures.first_report, None, symptoms)
    raise UserError(
        f"The search bots got only {share:.0%} of a core, which weakens them, so that game was not counted. "
        "Stop other work, lower --num-workers, or leave them out with --quick. Finished games are saved."
    )


def split_into_jobs(game: Game, matches: Iterable[Match], size: int) -> Iterator[list[Match]]:
    """A game with a search bot is a job of its own, after the others: it is long, and may have to be played again."""
    job, timed = list[Match](), list[Match]()
    for match in matches:
        (timed if size > 1 and is_timed(game, match) else job).append(match)
        if len(job) == size:
            yield job
            job = []
    yield from filter(None, [job, *([match] for match in timed)])


def play_jobs(
    game: Game,
    jobs: Iterator[list[Match]],
    checkpoints_in: Callable[[Sequence[Match]], Mapping[str, Checkpoint]],
    workers: JobRunner,
    failures: Failures,
    symptoms: Symptoms | None = None,
) -> Iterator[tuple[Sequence[Match], list[LedgerRow]]]:
    """Each job's matches and their results, once and in order, so that a ledger never has a gap to fill."""
    submitted = itertools.count()

    def submit(asked: Sequence[Match], matches: Sequence[Match], losses: int) -> Job:
        # Among several workers, only the very first job may say that games do not end, or each would say it.
        quiet = workers.count > 1 and bool(next(submitted) or (symptoms and symptoms.games))
        return Job(asked, matches, losses, workers.submit(play_job, game, checkpoints_in(matches), matches, quiet))

    def second_tries(job: Job) -> list[Job]:
        """The same job gives the same results. If it is lost again, one of its games may be the cause."""
        if job.losses == 0:
            return [submit(job.asked, job.matches, 1)]
        if len(job.asked) > 1:
            return [submit([match], [match], 1) for match in job.asked]
        return [submit(job.asked, [substitute(game, job.matches[0])], 1)]

    pending = deque[Job]()
    while True:
        room = max(0, 4 * workers.count + 1 - len(pending))
        pending += [submit(matches, matches, 0) for matches in itertools.islice(jobs, room)]
        if not pending:
            return
        job = pending.popleft()
        try:
            outcome = job.future.result()
        except WorkerLost as error:
            # A machine takes many jobs with it. That is one failure, and all of them start again at once.
            jobs_so_far, pending = [job, *pending], deque()
            for each in jobs_so_far:
                is_lost = each.future.done() and isinstance(each.future.exception(), WorkerLost)
                failures.dropped += len(each.matches) * is_lost
                pending += second_tries(each) if is_lost else [each]
            failures.dropped -= 1
            failures.add(str(error))
            continue
        failures.dropped += outcome.dropped
        failures.show(outcome.first_report)
        if outcome.gave_up:
            advice = "Earlier games are saved. Run it again to go on, if need be without the player at fault."
            raise GamesFailing(f"{outcome.gave_up}\n{advice}")
        failures.add_finished(len(outcome.records))
        if symptoms and outcome.symptoms:
            symptoms.add(outcome.symptoms)
        yield job.asked, outcome.records
