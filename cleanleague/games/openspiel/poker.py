"""Kuhn and Leduc poker as a person at the table sees them."""

from typing import Any

from cleanleague.games.interface import SeatView

POKER = ("kuhn_poker", "leduc_poker")
RANKS = ("3", "4", "5", "6", "7", "8", "9", "10", "jack", "queen", "king")  # A deck has the highest of these.
# For OpenSpiel's names: the usual word with nothing to call, and against a bet.
WORDS = {"Pass": ("Check", "Fold"), "Bet": ("Bet", "Call"), "Call": ("Check", "Call")}


def poker_view(state: Any, seat: int, names: dict[int, str]) -> SeatView:
    """Another seat's card is None, unless that seat has stayed in for a showdown."""
    game, moves, count = state.get_game(), state.full_history(), state.num_players()
    suits = game.max_chance_outcomes() // (count + 1)
    dealt = [RANKS[move.action // suits - count - 1] for move in moves if move.player < 0]
    hands, shared = dealt[:count], dealt[count:]
    if game.get_type().short_name == "kuhn_poker":
        stakes = [1 + sum(move.action for move in moves if move.player == each) for each in range(count)]
        order = "The highest card wins. A bet is 1 chip."
    else:
        stakes = [*map(int, state.observation_string(seat).partition("[Ante: ")[2].rstrip("]").split())]
        order = "A pair with the shared card wins, or else the highest card. A raise is 2 chips, and 4 in round two."
    stayed = [each for each in range(count) if stakes[each] == max(stakes) and state.is_terminal()]
    ranked = sorted({hands[each] for each in stayed}, key=lambda rank: (rank in shared, RANKS.index(rank)))
    held = [f"a pair of {rank}s" if rank in shared else f"the {rank}" for rank in reversed(ranked)]
    if len(stayed) > 1:
        order = f"{held[0]} beats {' and '.join(held[1:])}.".capitalize() if held[1:] else "Equal cards split the pot."
    elif stayed:
        order = "The pot goes to the one player who did not fold, and no cards are shown."
    shown = [rank if each == seat or (each in stayed and stayed[1:]) else None for each, rank in enumerate(hands)]
    words = {action: WORDS.get(name, (name, name))[stakes[seat] < max(stakes)] for action, name in names.items()}
    return SeatView("", words, cards={"hands": shown, "shared": shared, "stakes": stakes, "ruling": order})
