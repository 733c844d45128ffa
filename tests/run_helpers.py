from cleanleague.training.league import MAIN
from cleanleague.training.run import Run


def open_run(league):
    """As a trainer does it, with a first snapshot of each main agent."""
    for learner in league.learners:
        if learner.role == MAIN and not league.args.resume:
            league.snapshot(learner)
    return Run(league, save_on_exit=league.learners)
