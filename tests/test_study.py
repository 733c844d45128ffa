"""The studies' scores and intervals."""

from pathlib import Path

import pytest
from helpers import save_player

from benchmarks.experiments.report_study import Agent, gaps, head_to_head


def test_each_agent_is_scored_against_all_of_the_other_methods():
    models = {}
    for key, action in {("plain", 1): 0, ("plain", 2): 2, ("league", 1): 1, ("league", 2): 2}.items():
        models[key] = Path(f"{key[0]}{key[1]}.safetensors")
        save_player(models[key], action=action)
    assert list(head_to_head(models, 4).values()) == [0, 0.75, 0.5, 0.75]


def test_a_gap_has_its_interval():
    agents = [
        Agent(setting, method, seed, score + seed / 100 if setting == "a" else None, exploitability + seed / 100)
        for setting in "ab"
        for seed in (-1, 0, 1)
        for method, score, exploitability in (("plain", 0.45, 0.6), ("league", 0.55, 0.5))
    ]
    found = {gap[:2]: gap[2:] for gap in gaps(agents)}
    half_width = 2.776 * 0.01 * (2 / 3) ** 0.5  # Student's t, for four degrees of freedom.
    assert found.keys() == {("a", "head_to_head"), ("a", "exploitability"), ("b", "exploitability")}
    for key, gap in ((("a", "head_to_head"), 0.05), (("b", "exploitability"), -0.1)):
        assert found[key] == pytest.approx((gap, gap - half_width, gap + half_width), abs=1e-4)
