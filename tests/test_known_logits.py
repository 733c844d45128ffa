"""A roster reuses the logits of observations that it has seen, and never another's or stale ones."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from cleanleague.games import load_game
from cleanleague.networks import MLP, known_logits
from cleanleague.play.roster import MANY_ROWS, Roster


def roster_of(names):
    roster = Roster(load_game("duel"), np.random.default_rng(0))
    for name in names:
        roster.add(name, MLP(roster.game, [8]), 1, greedy=False)
    return roster


def check_answers(roster, obs, rng):
    members, mask = list(roster.members.values()), (rng.random((len(obs), 4)) < 0.7).astype(np.int8)
    chosen = rng.integers(len(members), size=len(obs))
    actions, logprobs = roster.act(np.array([member.number for member in members])[chosen], obs, mask)
    by_member = [each.network.evaluate(*map(torch.tensor, (obs, mask, actions)))[0].detach() for each in members]
    assert logprobs == pytest.approx(np.choose(chosen, by_member), abs=1e-5)


@pytest.mark.parametrize("kind", [np.float32, np.int8])
def test_players_who_see_the_same_row_still_answer_for_themselves(kind):
    roster, rng = roster_of("ab"), np.random.default_rng(1)
    for _ in range(2):
        check_answers(roster, rng.integers(3, size=(MANY_ROWS, 3)).astype(kind), rng)
    assert roster._known._counts.tolist() == [2 * 3**3, 2 * MANY_ROWS]


def test_new_weights_and_new_players_answer_afresh():
    roster, rng = roster_of("ab"), np.random.default_rng(1)
    obs = rng.integers(3, size=(300, 3)).astype(np.int8)
    check_answers(roster, obs, rng)
    torch.nn.init.normal_(roster.members["a"].network.actor[1].weight)
    roster.refresh("a")
    check_answers(roster, obs, rng)
    roster.keep_only(["a"])
    roster.add("c", MLP(roster.game, [8]), 1, greedy=False)  # It takes the number that b had.
    check_answers(roster, obs, rng)


def test_the_same_bits_in_another_type_are_another_observation():
    roster, rng = roster_of("a"), np.random.default_rng(1)
    for kind in (np.int8, np.uint8):
        check_answers(roster, np.full((300, 3), -1).astype(kind), rng)


def test_a_table_that_is_full_or_too_small_starts_again(monkeypatch):
    monkeypatch.setattr(known_logits, "MOST_ROWS", 256)
    roster, rng = roster_of("ab"), np.random.default_rng(1)
    for count in (200, 200, 250, 3000, 200):
        check_answers(roster, rng.integers(5, size=(count, 3)).astype(np.int8), rng)


def test_an_interrupt_while_the_table_grows_leaves_nothing_stale(monkeypatch):
    roster, rng = roster_of("a"), np.random.default_rng(1)
    obs = rng.integers(3, size=(known_logits.MOST_ROWS, 3)).astype(np.int8)
    check_answers(roster, obs[:300], rng)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(known_logits, "slots_for", Mock(side_effect=KeyboardInterrupt))
        check_answers(roster, obs, rng)
    torch.nn.init.normal_(roster.members["a"].network.actor[1].weight)
    roster.refresh("a")
    check_answers(roster, obs[:300], rng)


def test_it_stops_looking_where_nothing_repeats():
    roster, rng = roster_of("a"), np.random.default_rng(1)
    for _ in range(4):
        check_answers(roster, rng.normal(size=(MANY_ROWS, 3)).astype(np.float32), rng)
    assert roster._known._counts.tolist() == [2 * MANY_ROWS] * 2
