"""A small game's whole tree in arrays, and the exact exploitability of a policy in it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from cleanleague.util.errors import require
from cleanleague.util.jit import jit

CHANCE, TERMINAL = -1, -2  # In place of a seat.
TOLERANCE = 1e-3  # How far a row of probabilities may be from adding up to 1.
NODE = np.dtype(
    [
        ("chance", "f8"),  # The probability of coming here, if the parent is a chance node.
        ("parent", "i4"),
        ("action", "i4"),  # The action or chance outcome that leads here.
        ("first_child", "i4"),  # Children lie side by side in the order of their actions, after their parent.
        ("num_children", "i4"),
        ("infostate", "i4"),  # The mover's row of `obs` and `mask`.
        ("infoset", "i4"),  # Equal for the nodes that a best response cannot tell apart.
        ("ticks", "i4"),
        ("mover", "i1"),
        # Seat 0's half of a simultaneous move. Its children are seat 1's half, and share one information set.
        ("simultaneous", "?"),
    ],
    align=True,
)


@jit
def _sequences(nodes: np.ndarray, leaders: np.ndarray, seat: int) -> np.ndarray:
    """The seat's last choice on the way to each node, or 0 before its first.

    A choice is numbered as the child that it leads to from the first node of its information set, the leader.
    """
    sequences = np.zeros(len(nodes), np.int32)
    for index in range(1, len(nodes)):
        parent = nodes[index].parent
        if nodes[parent].mover == seat:
            sequences[index] = nodes[leaders[parent]].first_child + index - nodes[parent].first_child
        else:
            sequences[index] = sequences[parent]
    return sequences


@jit
def _values(
    nodes: np.ndarray, returns: np.ndarray, leaders: np.ndarray, sequences: np.ndarray, policy: np.ndarray, seat: int
) -> tuple[float, float]:
    """The seat's expected return against the policy, if it follows the policy too and if it plays a best response."""
    own_reach, other_reach, gains, following = np.ones(len(nodes)), np.ones(len(nodes)), np.zeros(len(nodes)), 0.0
    for index in range(1, len(nodes)):
        node = nodes[index]
        parent = nodes[node.parent]
        step = node.chance if parent.mover == CHANCE else policy[parent.infostate, node.action]
        own_reach[index] = own_reach[node.parent] * (step if parent.mover == seat else 1.0)
        other_reach[index] = other_reach[node.parent] * (1.0 if parent.mover == seat else step)
        if node.mover == TERMINAL:
            gains[sequences[index]] += other_reach[index] * returns[index, seat]
            following += own_reach[index] * other_reach[index] * returns[index, seat]
    for index in range(len(nodes) - 1, -1, -1):  # With perfect recall, a later choice has a later leader.
        node = nodes[index]
        if node.mover == seat and leaders[index] == index:
            gains[sequences[index]] += gains[node.first_child : node.first_child + node.num_children].max()
    return following, gains[0]


@dataclass(frozen=True, eq=False)
class Tree:
    """A policy is an array [infostate, action], with a row for each observation and mask that a network can meet.

    A best response may know more than those show: it acts on information sets, which hold all that its seat has seen.
    """

    nodes: np.ndarray  # Of NODE, the root first.
    returns: np.ndarray  # [node, seat]: the rewards so far.
    obs: np.ndarray  # [infostate, ...], as the game's batch shows them.
    mask: np.ndarray
    known_bots: Mapping[str, np.ndarray] = field(default_factory=dict)  # The policies of bots other than `random`.

    @functools.cached_property
    def bots(self) -> Mapping[str, np.ndarray]:
        """The policy of each bot whose policy is known."""
        return {"random": self.mask / self.mask.sum(1, keepdims=True), **self.known_bots}

    @functools.cached_property
    def _leaders(self) -> np.ndarray:
        decisions, leaders = np.flatnonzero(self.nodes["mover"] >= 0), np.arange(len(self.nodes), dtype=np.int32)
        _, first, inverse = np.unique(self.nodes["infoset"][decisions], return_index=True, return_inverse=True)
        leaders[decisions] = decisions[first][inverse]
        return leaders

    @functools.cached_property
    def _sequences(self) -> list[np.ndarray]:
        return [_sequences(self.nodes, self._leaders, seat) for seat in range(self.returns.shape[1])]

    @functools.cached_property
    def has_perfect_recall(self) -> bool:
        """Whether all nodes of an information set offer the same actions, and follow the same choices by its seat."""
        nodes, leaders = self.nodes, self._leaders
        if (nodes["num_children"] != nodes["num_children"][leaders]).any():
            return False
        for seat, sequences in enumerate(self._sequences):
            moves, has_moved = nodes["mover"] == seat, nodes["mover"][nodes["parent"]] == seat
            has_moved[0] = False
            if (sequences != sequences[leaders])[moves].any():
                return False
            if (nodes["action"] != nodes["action"][sequences])[has_moved].any():
                return False
        return True

    def values(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By seat: the policy's expected return against itself, and that of a best response to it."""
        require(self.has_perfect_recall, "This game has imperfect recall, so a best response cannot be computed.")
        policy = self._checked(probabilities)
        by_seat = [
            _values(self.nodes, self.returns, self._leaders, own, policy, seat)
            for seat, own in enumerate(self._sequences)
        ]
        following, responding = np.array(by_seat).T
        return following, responding

    def exploitability(self, probabilities: np.ndarray) -> float:
        """What a seat gains by changing to a best response, as the mean over the seats. Their sum is NashConv."""
        following, responding = self.values(probabilities)
        return max(0.0, float((responding - following).mean()))  # Rounding can put an equilibrium below 0.

    def _checked(self, probabilities: np.ndarray) -> np.ndarray:
        """Made to add up to exactly 1, which a network's float32 does not."""
        policy, shape = np.asarray(probabilities, np.float64), self.mask.shape
        require(policy.shape == shape, f"A policy in this game has the shape {shape}, not {policy.shape}.")
        require((policy >= 0).all(), "The policy holds NaN or a negative number. Give probabilities, not logits.")
        legal = np.where(self.mask, policy, 0)
        totals = legal.sum(1, keepdims=True)
        require(
            np.abs(totals - 1).max() <= TOLERANCE and np.abs(policy.sum(1) - 1).max() <= TOLERANCE,
            "Each row of a policy must add up to 1 over the legal actions, and be 0 elsewhere. Apply the mask first.",
        )
        return np.ascontiguousarray(legal / totals)
