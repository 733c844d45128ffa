"""Plays a list of games to the end, many at once."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from cleanleague.games.interface import Game, Match, Ready
from cleanleague.play.arena import Arena
from cleanleague.play.failures import Failures
from cleanleague.play.roster import Roster
from cleanleague.rating.symptoms import StallWatch
from cleanleague.storage.checkpoints import Checkpoint
from cleanleague.storage.ledger import LedgerRow
from cleanleague.util.errors import require

TRIES = 3


def _digest(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 2


def nth_match(game: Game, players: tuple[str, str], number: int, seed: int) -> Match:
    """A pair's n-th game in this seating, so that a later tournament never replays an old one. Maps take turns."""
    start = (_digest(sorted(players)) + number) % game.num_starts
    seating = sorted(players) if game.opening_moves else players  # Each opening is then played from both sides.
    return Match(players, _digest(seed, seating, number) // game.num_starts * game.num_starts + start)


def substitute(game: Game, match: Match) -> Match:
    """For a match that failed: the same seats and map, and another seed."""
    starts = game.num_starts
    return Match(match.players, _digest(match.seed) // starts * starts + match.seed % starts)


def both_seats(game: Game, player: str, opponent: str, games_a_seat: int, seed: int) -> list[Match]:
    seatings = ((player, opponent), (opponent, player))
    return [nth_match(game, seats, number, seed) for seats in seatings for number in range(games_a_seat)]


def is_timed(game: Game, match: Match) -> bool:
    return any(player in game.bots and game.bots[player].timed for player in match.players)


def has_chance(
    game: Game, checkpoints: Mapping[str, Checkpoint], players: Sequence[str], openings: bool = True
) -> bool:
    if game.random or (openings and game.opening_moves):
        return True
    return any(not checkpoints[p].greedy if p in checkpoints else game.bots[p].random for p in players)


def play_matches(
    game: Game,
    checkpoints: Mapping[str, Checkpoint],
    matches: Sequence[Match],
    on_frame: Callable[[np.ndarray], object] | None = None,
    failures: Failures | None = None,
    on_step: Callable[[Ready, np.ndarray], object] | None = None,
    quiet: bool = False,
    openings: bool = True,
) -> list[LedgerRow]:
    """Every match is played out: keeping only the first to finish would favour short games.

    A player is a bot's name or a key of `checkpoints`. The results, in the order of `matches`, depend on
    nothing else, so any process can play them. A game that fails is played again with another seed, unless
    no seed could change it: then it has no result. Games that do not end get a warning, unless `quiet`, and at
    last a `UserError`. Without `openings`, no game begins with random moves.
    """
    seed, watch = matches[0].seed, StallWatch(game, quiet)
    roster = Roster(game, np.random.default_rng(seed))
    roster.varies_openings = openings and on_frame is None
    for name, checkpoint in checkpoints.items():
        roster.add_checkpoint(name, checkpoint)
    arena = Arena(roster, min(len(matches), game.games_at_once), on_frame is not None, failures=failures)
    tries = list(matches)
    waiting = list(reversed(range(len(matches))))
    playing: dict[int, int] = {}
    records: dict[int, LedgerRow] = {}
    failed = [0] * len(matches)
    ticks = itertools.count()

    def play_again(index: int) -> None:
        require(not on_frame, "The game that was being filmed failed, so there is no video. Try another --seed.")
        number = playing[index]
        tries[number], failed[number] = substitute(game, tries[number]), failed[number] + 1
        if failed[number] < TRIES or game.num_starts > 1 or has_chance(game, checkpoints, tries[number].players):
            waiting.append(number)

    arena.on_drop = play_again
    with contextlib.closing(arena.games), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        while waiting or arena.matches:
            idle = arena.idle_games()
            for index in idle[: len(waiting)]:
                playing[index] = waiting.pop()
                arena.start(index, tries[playing[index]])
            ready = arena.games.recv()
            watch.step(len(arena.matches), bool(ready.finished))
            if on_frame and (next(ticks) % game.ticks_per_frame == 0 or ready.finished):
                arena.idle_games()  # A game that has failed cannot be drawn.
                on_frame(arena.games.render(0))
            actions = arena.act(ready)[0]
            if on_step:
                on_step(ready, actions)
            arena.games.send(actions)
            for result in ready.finished:
                records[playing[result.game]] = LedgerRow.of(arena.finish(result), result)
    return [records[index] for index in sorted(records)]
