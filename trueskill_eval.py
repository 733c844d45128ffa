"""Rate checkpoints against the bots and each other, and hold a playoff to find the one to keep."""

import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass

import numpy as np
import trueskill

from cleanleague.cli import check_range, parse_args, run_script
from cleanleague.games.interface import Match
from cleanleague.rating.args import EvalArgs
from cleanleague.rating.exploits import update_exploits
from cleanleague.rating.fit import Rating, match_quality
from cleanleague.rating.playoff import Best, Playoff
from cleanleague.rating.publish import publish
from cleanleague.rating.scores import FieldScore, fit_scores
from cleanleague.rating.setup import open_tournaments
from cleanleague.rating.tournament import Tournament

SMALL_FIELD = 12  # Up to this many players, everyone meets everyone.
LEAST_RIVALS = 4  # Bots alone cannot tell apart the checkpoints that beat them all.
MCTS_RIVALS = 5  # In a large field, an MCTS bot starts against only this many checkpoints, since its games are slow.
SMALL_SCORE_FIELD, LEAST_SCORE_RIVALS = 32, 16  # The same by score, which depends more on who the opponent is.
CLOSE_ENOUGH = 0.01  # A score with a standard error under this share of the field's range needs no more games.
FINAL_SHARE = 0.4  # Of the playoff's games, for the fresh ones that measure its winner.
MOST_BOT_GAMES = 100  # In that final, against each bot.
MOST_CONTENDERS = 31  # With the last checkpoint, they take five rounds.


@dataclass
class Args(EvalArgs):
    highest_sigma: float | None = None
    """by wins, play until every sigma is under this (None: 1.4, or 2 in a slow game without --anchors)"""
    max_games: int = 200_000
    """stop after this many new games of one game"""
    max_games_per_player: int | None = None
    """give up on settling a player after this many games (None: 1,000, by score 20,000; if slow 40 a map, or 200)"""
    playoff_games: int | None = None
    """the most games for finding the checkpoint to keep; 0 goes by the rating alone (None: to suit the game)"""


def is_slow(tournament: Tournament) -> bool:
    """Whether to save games. A published procedure is followed whatever it costs."""
    return bool(tournament.game and tournament.game.slow and not tournament.purpose)


def highest_sigma(args: Args, tournament: Tournament) -> float:
    return args.highest_sigma or (2.0 if is_slow(tournament) and not args.anchors else 1.4)


def games_a_pair(args: Args, tournament: Tournament) -> int:
    return args.games_a_pair(tournament.game, usual=100 if tournament.by_score else 10, if_slow=2)


def games_a_player(args: Args, tournament: Tournament) -> int:
    """The most. A sigma never settles for a player who wins every game, nor does the order of two equals."""
    by_wins, by_score = (20 * games_a_pair(args, tournament), 200) if is_slow(tournament) else (1_000, 20_000)
    return args.max_games_per_player or (by_score if tournament.by_score else by_wins)


def playoff_budget(args: Args, tournament: Tournament) -> int:
    """A game that is quick to play has large jobs. A mean score is far noisier than a share of wins."""
    if not (game := tournament.game) or tournament.purpose or len(tournament.checkpoints) < 2:
        return 0
    usual = 60 * game.num_starts if game.slow else 16 * game.games_a_job * (4 if tournament.by_score else 1)
    return usual if args.playoff_games is None else args.playoff_games


def opening_pairs(tournament: Tournament) -> list[tuple[str, str]]:
    """Everyone meets every bot, which ties all runs to one scale. Pairs that have met get --num-games too."""
    players = list(tournament.entrants)
    if len(players) <= SMALL_FIELD:
        pairs = list(itertools.combinations(players, 2))
    else:
        pairs = [(player, bot) for bot in tournament.bots for player in players if player != bot]
        few = {*tournament.bots, *players[len(tournament.checkpoints) - 1 :: -math.ceil(len(players) / MCTS_RIVALS)]}
        pairs = [(player, bot) for player, bot in pairs if player in few or not tournament.is_mcts(bot)]
        if is_slow(tournament):  # A job costs by the networks in it, so each one's games stay together.
            pairs.sort(key=lambda pair: players.index(pair[0]))
            ring = list(tournament.checkpoints)
            for place, name in enumerate(ring):  # Its neighbours in training serve as its rivals.
                following = (ring[place + 1 :] + ring[:place])[: LEAST_RIVALS // 2]
                pairs += [(name, rival) for rival in following]
        pairs += [(a, b) for a, b, *_ in tournament.tally.pairs() if tournament.games_between(a, b)]
    once_each = {frozenset(pair): pair for pair in pairs}.values()
    return [(a, b) for a, b in once_each if not (a in tournament.anchors and b in tournament.anchors)]


def unsure_players(args: Args, tournament: Tournament, ratings: dict[str, Rating]) -> list[str]:
    free = (name for name in ratings if name not in tournament.anchors)
    return [name for name in free if ratings[name].sigma >= highest_sigma(args, tournament)]


def past_meetings(tournament: Tournament) -> tuple[list[dict[int, int]], list[set[int]]]:
    """By entrant's number: its games against each opponent, and those with whom no new game is possible."""
    index = {name: number for number, name in enumerate(tournament.entrants)}
    met: list[dict[int, int]] = [{} for _ in index]  # A full table would grow with the square.
    barred = [{number} for number in index.values()]
    for a, b, *record in tournament.tally.pairs():
        if a in index and b in index:
            met[index[a]][index[b]] = met[index[b]][index[a]] = sum(record)
            if tournament.is_exhausted(a, b):
                barred[index[a]].add(index[b])
                barred[index[b]].add(index[a])
    return met, barred


def informative_matches(
    args: Args, tournament: Tournament, ratings: dict[str, Rating], rng: np.random.Generator
) -> list[Match]:
    """One more pairing for each player who needs it, drawn toward even games and new opponents."""
    players = list(tournament.entrants)
    mu, sigma = np.array([ratings[name] for name in players]).T
    is_checkpoint = np.array([tournament.entrants[name].checkpoint is not None for name in players])
    met, barred = past_meetings(tournament)
    is_costly = np.array([*map(tournament.is_mcts, players)])  # Such a bot plays on only for its own rating.
    is_unsure = sigma >= highest_sigma(args, tournament)

    matches = []
    for player in np.argsort(-sigma, kind="stable").tolist():
        games, allowed = np.zeros(len(players), np.int64), np.ones(len(players), bool)
        games[list(met[player])], allowed[list(barred[player])] = list(met[player].values()), False
        name, played = players[player], int(games.sum())
        strangers = allowed & is_checkpoint & (games == 0)
        if name in tournament.anchors:
            continue
        if is_checkpoint[player] and np.count_nonzero(games[is_checkpoint]) < LEAST_RIVALS and strangers.any():
            candidates = strangers
        elif is_unsure[player] and played < games_a_player(args, tournament) and allowed.any():
            candidates = allowed & ~is_costly if (allowed & ~is_costly).any() else allowed
        else:
            continue
        weights = candidates * (match_quality(mu, sigma, player) + 1e-12) / np.sqrt(1 + games)
        opponent = rng.choice(len(players), p=weights / weights.sum())
        # A sigma that is slow to fall gets longer and longer matches, or the fits would cost more than the games.
        more = max(games_a_pair(args, tournament), played // 20 * 2)
        rival = players[opponent]
        matches += tournament.missing_matches(name, rival, tournament.games_between(name, rival) + more)
        barred[opponent].add(player)  # Once a round is enough.
        met[opponent][player] = int(games[opponent]) + more
    return matches


def play_until_sure(args: Args, tournament: Tournament) -> None:
    rng = np.random.default_rng(args.seed)
    tournament.play_pairs(opening_pairs(tournament), games_a_pair(args, tournament), args.max_games)
    while True:
        room = args.max_games - tournament.new_games
        if matches := informative_matches(args, tournament, tournament.ratings(), rng)[:room]:
            tournament.play(matches)
        elif not tournament.recount():  # Some sigmas may rest on games that turn out to be repeats.
            break


def score_pairs(tournament: Tournament, rng: np.random.Generator) -> list[tuple[str, str]]:
    """Opponents are drawn evenly from the field: a win over a weak one tells little, but the score still tells much."""
    players, checkpoints = list(tournament.entrants), list(tournament.checkpoints)
    if len(players) <= SMALL_SCORE_FIELD:
        return list(itertools.combinations(players, 2))
    rivals: dict[str, set[str]] = {name: set() for name in players}
    pairs = [(a, b) for a, b, *_ in tournament.tally.pairs() if tournament.games_between(a, b)]
    for a, b in [*pairs, *itertools.product(players, tournament.bots)]:
        rivals[a].add(b)
        rivals[b].add(a)
    for name in checkpoints:
        while len(rivals[name] - {*tournament.bots}) < min(LEAST_SCORE_RIVALS, len(checkpoints) - 1):
            if (rival := checkpoints[rng.integers(len(checkpoints))]) != name:
                rivals[name].add(rival)
                rivals[rival].add(name)
    return [(a, b) for a in players for b in sorted(rivals[a]) if a < b]


def unsettled_players(scores: dict[str, FieldScore]) -> list[str]:
    """Those whose score is still loose, and within three standard errors each of a neighbour's. Best first."""
    names = sorted(scores, key=lambda name: -scores[name].mean)
    mean, error, _ = np.array([scores[name] for name in names]).reshape(-1, 3).T
    is_close = -np.diff(mean) < 3 * (error[:-1] + error[1:])
    has_close_neighbour = np.append(is_close, False) | np.append(False, is_close)
    return list(itertools.compress(names, has_close_neighbour & (error > CLOSE_ENOUGH * np.ptp(mean if names else 0))))


def play_until_ordered(args: Args, tournament: Tournament) -> None:
    """By score. Each round doubles the games of a pair. In a small field all pairs do, so that it stays even."""
    pairs = score_pairs(tournament, np.random.default_rng(args.seed))
    rivals = Counter(name for pair in pairs for name in pair)
    most = {name: max(2, games_a_player(args, tournament) // count // 2 * 2) for name, count in rivals.items()}
    total = args.num_games or min(games_a_pair(args, tournament), max(most.values()))
    tournament.play_pairs(pairs, total, args.max_games)
    while tournament.new_games < args.max_games:
        wanting = {name for name in unsettled_players(fit_scores(tournament.tally)) if most.get(name, 0) > total}
        if not wanting:
            break
        total = min(2 * total, *(most[name] for name in wanting))
        chosen = pairs if len(rivals) <= SMALL_SCORE_FIELD else [pair for pair in pairs if wanting.intersection(pair)]
        chosen = [pair for pair in chosen if not tournament.is_exhausted(*pair)]
        tournament.play_pairs(chosen, total, args.max_games - tournament.new_games)


def play_published_procedure(args: Args, tournament: Tournament) -> None:
    """MicroRTS-Py's way, on which its published ratings rest, except that the two games swap seats.

    Each newcomer meets one of the three anchors that suit it best, twice, and is updated game by game.
    """
    anchors = {
        name: trueskill.Rating(*tournament.anchors[name]) for name in tournament.bots if name in tournament.anchors
    }
    ratings = {name: trueskill.Rating() for name in tournament.entrants if name not in anchors}
    # Dice of its own for each newcomer, so that its rating does not depend on who else is rated.
    dice = {name: random.Random(f"{args.seed} {tournament.entrants[name].key}") for name in ratings}
    for played in range(0, games_a_player(args, tournament), 2):
        pairs = []
        for name in [name for name in ratings if ratings[name].sigma > highest_sigma(args, tournament)]:
            best = sorted(anchors, key=lambda anchor: -trueskill.quality_1vs1(ratings[name], anchors[anchor]))
            pairs.append((name, dice[name].choice(best[:3])))
        if not (pairs := pairs[: max(0, args.max_games - tournament.new_games + 1) // 2]):
            break
        seatings = [seats for pair in pairs for seats in (pair, pair[::-1])]
        matches = [tournament.match(*seats, tournament.games_between(*seats) // 2) for seats in seatings]
        for seats, outcome in zip(seatings, tournament.outcomes(matches), strict=True):
            winner, loser = seats[::-1] if outcome < 0 else seats
            before = anchors | ratings
            after = trueskill.rate_1vs1(before[winner], before[loser], drawn=outcome == 0)
            ratings |= {name: rating for name, rating in zip((winner, loser), after, strict=True) if name in ratings}
        if played % 10 == 8:
            print(f"After {played + 2} games each, the highest sigma is {max(r.sigma for r in ratings.values()):.2f}.")
    tournament.given_ratings = {name: Rating(rating.mu, rating.sigma) for name, rating in ratings.items()}
    tournament.given_ratings |= tournament.anchors


def knock_out(playoff: Playoff, budget: int) -> str:
    """Successive halving. Each round has an equal share of the games, so the best contenders get the most."""
    # The first round's share must be enough for every pair to meet. Those who are left out still play in the final.
    leader, most = playoff.contenders[0], min(MOST_CONTENDERS, max(2, math.isqrt(budget // 6)))
    alive = list(dict.fromkeys([*playoff.contenders[:most], playoff.last_of(leader) or leader]))
    rounds = math.ceil(math.log2(len(alive)))
    for number in range(1, rounds + 1):
        playoff.play(f"playoff {number}", itertools.combinations(alive, 2), budget // rounds)
        scores = {name: [playoff.scores.get(name, rival) for rival in alive] for name in alive}
        lead = {name: sum(each.value - playoff.scores.even for each in scores[name] if each) for name in alive}
        alive = sorted(alive, key=lambda name: -lead[name])[: math.ceil(len(alive) / 2)]  # Ties keep their order.
    return alive[0]


def play_final(playoff: Playoff, winner: str, bots: list[str], budget: int) -> Best:
    """The games that chose the winner flatter it, so new ones measure it. It gives way if the last beats it."""
    playoff.start_afresh()
    last, share = playoff.last_of(winner), budget * 3 // 10
    if last and last != winner:
        playoff.play("final with the last", [(winner, last)], share)
        winner = last if playoff.scores.clearly_beats(last, winner) else winner
    rivals = [name for name in playoff.contenders if name not in (winner, last)]
    playoff.play("final with bots", [(winner, bot) for bot in bots], min(budget // 10, MOST_BOT_GAMES * len(bots)))
    for number in (1, 2):  # The second half goes to those who are still level with it.
        rivals = [name for name in rivals if not playoff.scores.clearly_beats(winner, name)]
        playoff.play(f"final {number}", [(winner, name) for name in rivals[: share // 2]], share)
    return playoff.verdict(winner)


def choose_best(args: Args, tournament: Tournament) -> Best | None:
    """Among many level checkpoints the first row of the leaderboard is luck, so the contenders play on."""
    playoff, budget = Playoff(tournament), playoff_budget(args, tournament)
    if not playoff.contenders:
        return None
    leader, game = playoff.contenders[0], tournament.game
    if not playoff.exploitability and budget > (room := max(0, args.max_games - tournament.new_games)):
        print(note := f"--max-games leaves the playoff {room:,} of its {budget:,} games.", flush=True)
        tournament.summary, budget = f"{tournament.summary} {note}", room
    if playoff.exploitability or not budget or not game:
        return playoff.verdict(leader)
    print(f"A playoff of up to {budget:,} games follows. --playoff-games sets how many.", flush=True)
    bots = [name for name in tournament.bots if name in game.tournament_bots or game.is_mcts(name)]  # No timed ones.
    final_games = int(FINAL_SHARE * budget)
    tournament.progress.planned, tournament.progress.goal = 0, tournament.progress.done + budget
    best = play_final(playoff, knock_out(playoff, budget - final_games), bots, final_games)
    playoff.remember(best)
    return best


def verdict(args: Args, tournament: Tournament) -> str:
    """Says whether the ratings are as sure as was asked, and if not, why."""
    ratings = tournament.ratings()
    unsure = sorted(unsure_players(args, tournament, ratings), key=lambda name: -ratings[name].sigma)
    limit = highest_sigma(args, tournament)
    if not unsure:
        return f"Every sigma is under {limit}."
    listed = ", ".join(f"{name} ({ratings[name].sigma:.2f})" for name in unsure[:3])
    listed += f" and {len(unsure) - 3} more" if len(unsure) > 3 else ""
    totals, most = tournament.tally.totals(), games_a_player(args, tournament)
    if tournament.new_games >= args.max_games:
        reason = f"Reached --max-games {args.max_games}. Run it again to go on."
    elif any(name in tournament.entrants and sum(totals.get(name, ())) >= most for name in unsure):
        reason = f"Reached --max-games-per-player {most}. Opponents of like strength would help."
    else:
        reason = "No game is left to play that would add evidence."
    return f"Sigma is not under {limit} for {listed}. {reason}"


def score_verdict(args: Args, tournament: Tournament) -> str:
    unsettled = unsettled_players(fit_scores(tournament.tally))
    is_cut_short = tournament.new_games >= args.max_games
    if not unsettled and not is_cut_short:
        return "The order is settled, apart from any players who are nearly level."
    if is_cut_short:
        return f"The order may not be settled. Reached --max-games {args.max_games}. Run it again to go on."
    listed = ", ".join(unsettled[:3]) + (f" and {len(unsettled) - 3} more" if len(unsettled) > 3 else "")
    pairs = itertools.product(tournament.entrants.keys() & unsettled, tournament.entrants)
    can_play = any(a != b and not tournament.is_exhausted(a, b) for a, b in pairs)
    advice = f" Raise --max-games-per-player from {games_a_player(args, tournament)} to play more." * can_play
    return f"The places of {listed} are not settled.{advice}"


def main(args: Args) -> None:
    check_range(args, "highest_sigma", 0, exclusive=True)
    check_range(args, "max_games max_games_per_player", 1)
    check_range(args, "playoff_games", 0)
    for tournament in open_tournaments(args, published_procedure=True):
        if len(tournament.entrants) >= 2:
            print(f"Rating {len(tournament.entrants)} players of {tournament.title}.", flush=True)
            tournament.progress.planned = min(playoff_budget(args, tournament), args.max_games)
            play = play_until_ordered if tournament.by_score else play_until_sure
            (play_published_procedure if tournament.purpose else play)(args, tournament)
        tournament.summary = (score_verdict if tournament.by_score else verdict)(args, tournament)
        print(f"Played {tournament.new_games:,} new games. {tournament.summary}", flush=True)
        update_exploits(tournament, args.seed)
        publish(args, tournament, best=choose_best(args, tournament))


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
