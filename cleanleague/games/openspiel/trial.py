"""Tries a game's parameters in a process of its own, with little memory and time.

OpenSpiel checks few of them: it may crash, or fill the memory while it loads. This file is also that process's whole
program, so it imports nothing from the package.
"""

import contextlib
import json
import random
import subprocess
import sys
from typing import Any

import pyspiel

MAX_BYTES = 1 << 30
MAX_SECONDS = 30
MAX_MOVES = 2_000
MAX_PLAYERS = 10


def load(parameters: dict[str, Any]) -> Any:
    return pyspiel.load_game(parameters["name"], {key: value for key, value in parameters.items() if key != "name"})


def without_defaults(parameters: dict[str, Any]) -> dict[str, Any]:
    """A default can depend on another parameter, as hex's num_cols does, so only the loaded game can tell."""
    kept = {key: without_defaults(value) if isinstance(value, dict) else value for key, value in parameters.items()}
    game = load(kept)
    listed, effective = game.get_type().parameter_specification, game.get_parameters()
    for key in sorted(kept.keys() - {"name"}):
        fewer = {other: value for other, value in kept.items() if other != key}
        if kept[key] == listed.get(key):
            with contextlib.suppress(pyspiel.SpielError):
                # Some games read a parameter only once they are played, and do not report it until then.
                if {key: kept[key]} | load(fewer).get_parameters() == effective:
                    kept = fewer
    return kept


def _play(game: Any) -> None:
    state, kind, dice = game.new_initial_state(), game.get_type(), random.Random(0)
    if not 2 <= game.num_players() <= MAX_PLAYERS or kind.dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
        return  # The parent has its own words for these.
    for _ in range(MAX_MOVES):
        if state.is_terminal():
            return
        if state.is_chance_node():
            state.apply_action(dice.choice(state.chance_outcomes())[0])
            continue
        if kind.provides_information_state_tensor:
            state.information_state_tensor(0)
        elif kind.provides_observation_tensor:
            state.observation_tensor(0)
        if state.is_simultaneous_node():
            options = [state.legal_actions(seat) or [pyspiel.INVALID_ACTION] for seat in range(game.num_players())]
            state.apply_actions([dice.choice(legal) for legal in options])
        else:
            state.apply_action(dice.choice(state.legal_actions()))


def try_out(parameters: dict[str, Any]) -> dict[str, Any]:
    """Returns them without those that change nothing, or raises a ValueError that says why they fail."""
    command, question = [sys.executable, "-P", __file__], json.dumps(parameters).encode()
    try:
        done = subprocess.run(command, input=question, capture_output=True, timeout=MAX_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise ValueError(f"a trial game took over {MAX_SECONDS} seconds") from None
    if done.returncode:
        raise ValueError("OpenSpiel crashed in a trial game")
    answer: dict[str, Any] | str = json.loads(done.stdout.splitlines()[-1])
    if isinstance(answer, str):
        raise ValueError(answer)
    return answer


def _main() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # Where the system sets no such limit, time does.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    answer: dict[str, Any] | str
    try:
        answer = without_defaults(json.load(sys.stdin))
        _play(load(answer))
    except MemoryError:
        answer = f"it needs over {MAX_BYTES >> 20:,} MB of memory"
    except Exception as error:
        answer = f'OpenSpiel says "{" ".join(str(error).split())[:300]}"'
    print(f"\n{json.dumps(answer)}")


if __name__ == "__main__":
    _main()
