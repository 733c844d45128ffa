"""The studies' scores and intervals."""

import math

import pytest
from helpers import save_player

from benchmarks.experiments.report_study import Agent, gaps, head_to_head
from cleanleague.games import load_game


def test_each_agent_is_scored_against_all_of_the_other_methods():
    models = {}
    for key, action in {("plain", 1): 0, ("plain", 2): 2, ("league", 1): 1, ("league", 2): 2}.items():
        models[key] = save_player(f"{key[0]}{key[1]}.safetensors", action=action)
    assert list(head_to_head(load_game("duel"), models, 4).values()) == [0, 0.75, 0.5, 0.75]


def test_a_gap_has_its_interval():
    agents = [
        Agent("a", method, seed, score + seed / 100, steps * math.exp(seed / 100), 3, last + seed / 100, 0, 0)
        for seed in (-1, 0, 1)
        for method, score, steps, last in (("plain", 0.45, 100, 0.6), ("league", 0.55, 200, 0.5))
    ]
    found = {gap.measure: gap[2:] for gap in gaps(agents)}
    half_width = 2.776 * 0.01 * (2 / 3) ** 0.5  # Student's t, for four degrees of freedom.
    for key, gap in (("head_to_head", 0.05), ("attacker_score", -0.1)):
        assert found[key] == pytest.approx((gap, gap - half_width, gap + half_width), abs=1e-4)
    assert found["steps_to_exploit"] == pytest.approx([2 * math.exp(n * half_width) for n in (0, -1, 1)], abs=1e-4)
