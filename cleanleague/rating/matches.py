"""Plays a list of games to the end, many at once, or one on video."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from cleanleague.arena import Arena, Match
from cleanleague.checkpoints import Checkpoint
from cleanleague.games.interface import Game
from cleanleague.ledger import GameRecord
from cleanleague.roster import Roster

GAMES_AT_ONCE = 256


def game_seed(seed: int, players: tuple[str, str], number: int) -> int:
    """The seed of a pair's n-th game in this seating, so that a later tournament never replays an old game."""
    digest = hashlib.blake2b(repr((seed, players, number)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def both_seats(player: str, opponent: str, games_a_seat: int, seed: int) -> list[Match]:
    seatings = ((player, opponent), (opponent, player))
    return [Match(seats, game_seed(seed, seats, number)) for seats in seatings for number in range(games_a_seat)]


def play_matches(
    game: Game,
    checkpoints: Mapping[str, Checkpoint],
    matches: Sequence[Match],
    on_frame: Callable[[np.ndarray], object] | None = None,
) -> list[GameRecord]:
    """Every match is played out: keeping only the first to finish would favour short games.

    A player is a bot's name or a key of `checkpoints`. The results, in the order of `matches`, depend on
    nothing else, so any process can play them.
    """
    seed = matches[0].seed
    roster = Roster(game, np.random.default_rng(seed))
    for name, checkpoint in checkpoints.items():
        roster.add_checkpoint(name, checkpoint)
    arena = Arena(roster, min(len(matches), GAMES_AT_ONCE), watched=on_frame is not None)
    waiting = list(reversed(range(len(matches))))
    playing: dict[int, int] = {}
    records: dict[int, GameRecord] = {}
    with contextlib.closing(arena.games), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        while len(records) < len(matches):
            for index in arena.idle_games()[: len(waiting)] if waiting else ():
                playing[index] = waiting.pop()
                arena.start(index, matches[playing[index]])
            ready = arena.games.recv()
            if on_frame:
                on_frame(arena.games.render(0))
            arena.games.send(arena.act(ready)[0])
            for result in ready.finished:
                records[playing[result.game]] = GameRecord.of(arena.finish(result), result)
    return [records[index] for index in range(len(matches))]


def record_video(game: Game, checkpoints: Mapping[str, Checkpoint], match: Match, path: Path) -> Path:
    """Write one game as an MP4 file, with the encoder that imageio-ffmpeg brings along."""
    import imageio_ffmpeg

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}")
    writer = None

    def write(frame: np.ndarray) -> None:
        nonlocal writer
        if writer is None:
            options = ["-preset", "veryfast", "-threads", "1"]
            size, rate = (frame.shape[1], frame.shape[0]), game.frames_per_second
            writer = imageio_ffmpeg.write_frames(str(partial.absolute()), size, fps=rate, output_params=options)
            writer.send(None)
        writer.send(np.ascontiguousarray(frame))

    try:
        play_matches(game, checkpoints, [match], write)
    finally:
        if writer:
            writer.close()
    return partial.replace(path)
