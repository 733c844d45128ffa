"""Who beats whom, where are the cycles, which run is better, and how easily is each exploited?"""

import itertools
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from cleanleague.cli import check_range, parse_args, run_script
from cleanleague.games.flags import words_for
from cleanleague.games.interface import Game
from cleanleague.rating import exploits
from cleanleague.rating.args import EvalArgs
from cleanleague.rating.attacks import read_attack
from cleanleague.rating.crossplay import CrossPlay
from cleanleague.rating.entrants import Entrant
from cleanleague.rating.exact import can_be_exact, exact_exploitability
from cleanleague.rating.experiments import UNEVEN_STEPS
from cleanleague.rating.exploits import COMPUTED, Exploit
from cleanleague.rating.playoff import Best, Playoff
from cleanleague.rating.publish import publish
from cleanleague.rating.setup import open_tournaments
from cleanleague.rating.terminal import print_table
from cleanleague.rating.tournament import Tournament
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.util.errors import UserError, require, warn
from cleanleague.util.limits import MAX_CROSS_PLAY_PLAYERS
from cleanleague.util.user_code import is_user_code

MAX_PRINTED_PLAYERS, MAX_PRINTED_ROWS = 8, 30
SCORE = "score (95% interval)"
SCORE_GAMES_A_PLAYER = 20_000  # The luck of one hand of poker is ten to a hundred times a good player's edge.
T = TypeVar("T")


@dataclass
class Args(EvalArgs):
    num_games: int | None = None
    """games for each pair, split over the seats (None: 40, by score 20,000 a player, for microRTS 6 a map)"""
    max_checkpoints: int = 24
    """the table's cost is the square of its size, so beyond this many the runs are thinned alike; --evals never is"""
    exploitability: bool = False
    """see how a best response scores against each main agent's last checkpoint, or against each one in --evals"""
    exact: bool = True
    """in a small game, compute the best response to every checkpoint from the game's tree, and train none"""
    exploit_steps: int | None = None
    """the training steps of each best response (None: to suit the game)"""
    attackers: int = 3
    """best responses that start from their target's weights; the steps that they need to reach 70% are reported"""
    exploit_games: int | None = None
    """games for each best response's score (None: 1,000; 10,000 by score; 100 in a slow game)"""
    exploit_flags: str = ""
    """more flags for its ppo_selfplay.py, as in --exploit-flags='--hidden-sizes 256 256'"""


def evenly_spaced(items: list[T], count: int) -> list[T]:
    """Always includes the last."""
    return [items[index] for index in np.linspace(len(items) - 1, 0, min(count, len(items))).round().astype(int)[::-1]]


def thinned(series: dict[str, int], steps: list[int], count: int) -> list[str]:
    """The last checkpoint, and those nearest to an even choice of the steps. With no steps to go by, any will do."""
    if not steps or len({*series.values()}) == 1:
        return evenly_spaced(list(series), count)
    nearest = [min(series, key=lambda name: abs(series[name] - step)) for step in evenly_spaced(steps, count)[:-1]]
    return [*nearest, max(reversed(series), key=series.__getitem__)]


def choose_checkpoints(args: Args, tournament: Tournament) -> list[str]:
    """Every main agent is rated at the same steps, or the runs' curves would not compare. Exploiters get a third."""
    checkpoints = tournament.checkpoints
    if args.evals or len(checkpoints) <= args.max_checkpoints:
        return list(checkpoints)
    mains, others = defaultdict[tuple[str, str], dict[str, int]](dict), defaultdict[str, list[str]](list)
    saved = defaultdict[tuple[str, str], set[int]](set)  # The steps of the models. Snapshots fall at odd ones.
    for file, name in sorted(tournament.files.items(), key=lambda each: each[0].age):
        if not checkpoints[name].is_main:
            others[file.run].append(name)
            continue
        learner, step = (file.run, checkpoints[name].player), file.age[0]
        mains[learner][name] = step
        if not (file.in_pool and step):
            saved[learner].add(step)
    # Of the longest runs that have a curve, the one with the fewest models sets the steps.
    curves = [sorted(own) for own in saved.values() if len(own) > 2 and len(mains) > 1]
    end = max((own[-1] for own in curves), default=0)
    steps = min((own for own in curves if UNEVEN_STEPS * own[-1] >= end), key=len, default=[])

    def table(count: int) -> list[str]:
        parts = [thinned(series, steps, count) for series in mains.values()]
        parts += [evenly_spaced(names, count // 2 if mains else count) for names in others.values()]
        return list(dict.fromkeys(itertools.chain(*parts)))

    tables = (table(count) for count in range(args.max_checkpoints, 1, -1))
    chosen = next((each for each in tables if len(each) <= args.max_checkpoints), None) or table(1)
    chosen += [f"{name}+search{args.search}" for name in chosen if args.search]
    warn(f"The table has {len(chosen)} of the {len(checkpoints)} checkpoints. --max-checkpoints sets how many.")
    return chosen


def play_round_robin(args: Args, tournament: Tournament, players: list[str]) -> None:
    usual = max(200, SCORE_GAMES_A_PLAYER // (len(players) - 1) // 2 * 2) if tournament.by_score else 40
    pairs, num_games = list(itertools.combinations(players, 2)), args.games_a_pair(tournament.game, usual, if_slow=6)
    count = sum(tournament.count_missing(a, b, num_games) for a, b in pairs)
    print(f"Cross-play of {len(players)} players of {tournament.title}: {count:,} new games.", flush=True)
    tournament.play_pairs(pairs, num_games)


def choose_targets(args: Args, tournament: Tournament) -> list[str]:
    """The last checkpoint of each main agent, and every file that is no part of a series."""
    checkpoints = tournament.checkpoints
    if args.evals:
        return list(checkpoints)
    last = {}
    for name in sorted(checkpoints, key=lambda name: tournament.entrants[name].age):
        entrant, player = tournament.entrants[name], checkpoints[name].player
        if checkpoints[name].is_main or not entrant.in_series:
            last[entrant.run, player if entrant.in_series else name] = name
    return list(last.values())


def response_flags(args: Args, game: Game, target: Checkpoint) -> list[str]:
    """PPO at the game's defaults, with the target as its only opponent, and paid for all that its score counts."""
    flags = ["--env-id", game.name, "--num-selfplay-envs", "0", *game.paid_as_scored]
    if game.win_reward and (args.rank_by or game.rank_by) == "wins":
        flags += ["--shaping-ends", "0.5", "--shaping-floor", "0"]
    flags += ["--total-timesteps", str(args.exploit_steps or game.exploit_steps)]
    flags += ["--average-coef", "0", "--barrier-coef", "0", "--no-play-average"]
    flags += ["--num-models", "1", "--max-eval-workers", "0"]
    if target.action_repeat == 1:  # As quick as its target.
        flags += ["--action-repeat", str(target.action_repeat)]
    if game.has_deals and target.network.get("recurrent"):  # It is scored in single games, with an empty memory.
        flags += ["--num-deals", "1"]
    if is_user_code(target.agent):  # Or the target could not be loaded.
        flags += ["--agent", target.agent]
    flags += words_for(game.options if game.has_options else args.game_options, "training")
    return flags + shlex.split(args.exploit_flags)


def attack_flags(game: Game) -> list[str]:
    """How a league's exploiter trains. A new run's rate and entropy bonus would undo a warm start."""
    usual = exploits.load_trainer().Args(env_id=game.name)
    flags = f"--learning-rate {min(usual.learning_rate, 1e-3)} --ent-coef {min(usual.ent_coef, 0.003)} --no-anneal-lr "
    flags += f"--num-bot-envs {-(-(usual.num_bot_envs + usual.num_selfplay_envs) // 4)} "  # Small batches learn sooner.
    return f"{flags}--num-minibatches {max(1, usual.num_minibatches // 4)} --no-anneal-entropy".split()


def train_attackers(args: Args, game: Game, target: Checkpoint, folder: Path) -> list[Entrant]:
    """Each starts from its target's weights, unless --exploit-flags gives it a network of its own."""
    warm = not re.search(r"--(agent|recurrent|no.recurrent|hidden.sizes|pretrain)", args.exploit_flags)
    seeds = range(args.seed * args.attackers, (args.seed + 1) * args.attackers)
    flags = [*attack_flags(game) * warm, *response_flags(args, game, target)]
    return [exploits.train_response(game, target, [*flags, "--seed", str(seed)], folder, warm) for seed in seeds]


def measure_exploitability(args: Args, tournament: Tournament, targets: list[str]) -> None:
    game = tournament.game
    assert game
    for name, checkpoint in tournament.checkpoints.items() if args.exact and game.tree else ():
        if can_be_exact(game, network := checkpoint.build(game)):
            figure = exact_exploitability(game, network, checkpoint.greedy)
            exploits.store_exploit(tournament, name, Exploit.computed(figure))
            targets = [each for each in targets if each != name]
    if not targets and (args.exploit_steps or args.exploit_games or args.exploit_flags):
        warn("The exploitability is exact, so no response was trained. To train one, add --no-exact.")
    for number, name in enumerate(targets, start=1):
        print(f"Best response {number} of {len(targets)}, to {name}.", flush=True)
        target, folder = tournament.checkpoints[name], tournament.folder
        attackers = train_attackers(args, game, target, folder)
        attacks = [read_attack(game, folder, each, tournament.by_score) for each in attackers]
        if not all(each.curve for each in attacks):
            warn("The attackers finished too few games to say when they reached 70%. Raise --exploit-steps.")
            attacks = []
        flags = ["--seed", str(args.seed), "--anneal-entropy", *response_flags(args, game, target)]
        fresh = exploits.train_response(game, target, flags, folder)  # From random weights, it shares no blind spots.
        candidates = [*attackers, fresh, *exploits.best_rivals(tournament, name)]
        exploits.choose_response(tournament, name, candidates, args.exploit_games, args.seed, attacks)


def choose_best(args: Args, tournament: Tournament) -> Best | None:
    """The winner of trueskill_eval.py's playoff if it held one among these checkpoints, or else the best rated."""
    playoff = Playoff(tournament, args.exact)
    return (playoff.remembered() or playoff.verdict(playoff.contenders[0])) if playoff.contenders else None


def show_rows(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]], names: int = 2) -> None:
    print_table(title, columns, rows[:MAX_PRINTED_ROWS], names)
    if len(rows) > MAX_PRINTED_ROWS:
        print(f"The other {len(rows) - MAX_PRINTED_ROWS:,} are in the report.")


def show_findings(tournament: Tournament, table: CrossPlay) -> None:
    if len(table.players) > MAX_PRINTED_PLAYERS:
        print("The table with its confidence intervals is in crossplay.csv and in the report.")
    else:
        winners_first = [row for row in table.comparisons if (row.score.value, row.opponent) > (table.even, row.player)]
        show_rows("Cross-play" + ", by score" * table.by_score, ("player", "opponent", SCORE), winners_first)
    nash = [(row.name, f"{row.nash_weight:.3f}", f"{row.nash_score:.3f}") for row in table.nash]
    print_table("Nash averaging", ("name", "weight", "score"), nash[:10])
    cycles = [(" > ".join(cycle.players), cycle.weakest) for cycle in table.cycles]
    print_table("Strongest cycles", ("each beats the next, round the ring", "weakest link (95% interval)"), cycles)
    if not cycles:
        print("\nCycles: no three players clearly beat each other in a ring.")
    show_rows("Forgetting", ("checkpoint", "loses to its earlier self", SCORE), table.forgetting)
    if tournament.checkpoints and not table.forgetting:
        print("\nForgetting: no checkpoint of a main agent clearly loses to an earlier self.")
    show_rows("Run against run", ("this run's best mix", "against that of", SCORE), table.populations)
    show_exploits(exploits.stored_exploits(tournament))


def show_exploits(found: dict[str, Exploit]) -> None:
    exact = [(name, each.score) for name, each in found.items() if each.response == COMPUTED]
    show_rows("Exploitability", ("name", "a best response's points a game"), exact, names=1)
    learnt = {name: each for name, each in found.items() if each.response != COMPUTED}
    rows = [(name, each.response, each.score, f"{each.points:+.2f}") for name, each in learnt.items()]
    show_rows("Exploitability, at the least", ("name", "the best response found", SCORE, "points a game"), rows)
    steps = [(name, each.steps_to_exploit) for name, each in learnt.items() if each.attacks]
    show_rows("Steps that an attacker needs to reach 70%", ("name", "steps (95% interval)"), steps, names=1)
    if not all(each.has_caught_up for each in learnt.values()):
        print("A response that loses to its target has only failed to catch up. Raise --exploit-steps.")


def check_args(args: Args) -> None:
    check_range(args, "max_checkpoints exploit_steps exploit_games attackers", 1)
    require(
        args.exploitability
        or not (args.exploit_steps or args.exploit_games or args.exploit_flags or args.attackers != Args.attackers),
        "--attackers and the flags that start with --exploit- do nothing by themselves. Add --exploitability.",
    )
    require(
        not (args.search and args.exploitability), "No response can be trained against a search. Leave out --search."
    )
    try:
        shlex.split(args.exploit_flags)
    except ValueError as error:
        raise UserError(f"--exploit-flags cannot be split into words ({error}). Check its quotes.") from None


def main(args: Args) -> None:
    check_args(args)
    for tournament in open_tournaments(args, lone_player_meets_bots=args.exploitability):
        targets = choose_targets(args, tournament) if args.exploitability else []
        require(
            targets or not args.exploitability,
            "--exploitability needs checkpoints of main agents, or any that you name with --evals.",
        )
        players = [*choose_checkpoints(args, tournament), *tournament.bots]
        imported = [name for name in tournament.tally.totals() if name not in tournament.entrants]
        require(
            len(players) + len(imported) <= MAX_CROSS_PLAY_PLAYERS,
            f"A cross-play table takes up to {MAX_CROSS_PLAY_PLAYERS:,} players. Use fewer, or trueskill_eval.py.",
        )
        if len(players) >= 2:
            play_round_robin(args, tournament, players)
        players += imported
        if targets:
            measure_exploitability(args, tournament, targets)
        exploits.update_exploits(tournament, args.seed)

        table = CrossPlay(tournament.tally, players, tournament.entrants, tournament.by_score)
        if table.unplayed_pairs:
            warn(
                f"{table.unplayed_pairs:,} pairs have no results. Nash averaging predicts theirs from cautious ratings."
            )
        tournament.remember_cross_play(players)
        show_findings(tournament, table)
        publish(args, tournament, table, choose_best(args, tournament))


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
