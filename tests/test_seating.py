"""How seats are dealt to two players, and who has then won."""

from pathlib import Path

import numpy as np
import pytest
from helpers import evaluate, import_file, query, read_csv, scalars, train

import league_eval
import ppo_selfplay
import trueskill_eval
from cleanleague.games import Ending, Seat, Seating, load_game
from cleanleague.games.interface import Match, RankedStep
from cleanleague.games.sample import Sample
from cleanleague.games.zoo import load_zoo_game
from cleanleague.rating.matches import both_seats
from cleanleague.rating.payoff import Payoff
from cleanleague.util.errors import UserError

SMALL = "--num-selfplay-envs 8 --num-steps 8 --num-models 1 --num-workers 0"
LONERS = "(names=['a','b','c'])"


@pytest.fixture(autouse=True)
def forget_games():
    yield
    load_zoo_game.cache_clear()


def own_game(source, name="Wages"):
    import_file("mine.py", f"from team_games import *\n{source}")
    return load_game(f"mine:{name}")


def play(game, seed=0):
    batch = game.make_batch(1)
    batch.start(0, (Seat(),) * game.seating.count, seed)
    while not (ready := batch.recv()).finished:
        batch.send(np.zeros((len(ready.game), *game.action_space.shape), np.int64))
    return ready.finished[0]


@pytest.mark.parametrize("count", range(3, 11))
def test_each_player_holds_each_seat_equally_often_and_any_two_seats_meet_equally_often(count):
    game = load_game(f"team_games:Darts(players={count})")
    held = [game.seating.deal(match.players, match.seed) for match in both_seats(game, "a", "b", game.num_starts, 1)]
    is_a = np.array(held) == "a"
    assert (is_a.sum(0) == game.num_starts).all()
    assert set(is_a.sum(1)) == {count // 2, count - count // 2}
    assert len({(is_a[:, one] != is_a[:, other]).sum() for one in range(count) for other in range(one)}) == 1


def test_a_result_is_half_the_gap_between_the_players_mean_returns():
    four = Seating(4)
    assert [four.sides(seed) for seed in (0, 1, 2)] == [(0, 0, 1, 1), (0, 1, 0, 1), (0, 1, 1, 0)]
    results = [Ending(0, [9, -1, -3, 3], 5).result(four, seed) for seed in (0, 1, 2)]
    assert [result[1:3] for result in results] == [(1, 2), (1, 1), (1, 4)]
    assert [step.outcome for step in results[0].last_steps] == pytest.approx([1, -1 / 3, -1, 1 / 3])
    by_places = Ending(0, [9, -1, -3, 3], 5, places=[4, 1, 2, 3])
    assert [by_places.result(four, seed, by_score=False)[1:3] for seed in (0, 1, 2)] == [(0, 0), (-1, -1), (-1, -1)]


@pytest.mark.parametrize("name", ["Wages", "wages_in_turns"])
def test_teams_by_name_with_a_member_that_leaves(name):
    game = load_game(f"team_games:{name}")
    assert (game.seating.team_names, game.seating.teams) == (("red", "blue"), ((0, 2), (1, 3, 4)))
    result = play(game)
    assert result[1:3] == (-1, ((1 + 9) / 2 - (6 + 12 + 15) / 3) / 2)
    assert [step.outcome for step in result.last_steps] == [-1, 1, -1, 1, 1]
    assert result.last_steps[0] == RankedStep(1, 1 if name == "Wages" else 5, None, -1, 1)


@pytest.mark.parametrize(
    ("source", "name", "teams"),
    [
        ("", f"Wages{LONERS}", {"a": (0,), "b": (1,), "c": (2,)}),
        ("", "Wages(names=['p_0','p_1','p_2'])", {"p_0": (0,), "p_1": (1,), "p_2": (2,)}),
        ("", "Wages(names=['a_0','b_0','c_0','c_1'])", {"a_0": (0,), "b_0": (1,), "c_0": (2,), "c_1": (3,)}),
        ("TEAMS = [['b'], ['c', 'a']]", f"Wages{LONERS}", {"a+c": (0, 2), "b": (1,)}),
        ("TEAMS = dict(us=['a'], them=['b', 'c'])", f"Wages{LONERS}", {"us": (0,), "them": (1, 2)}),
        ("TEAMS = lambda env: [env.possible_agents[:2], ['c']]", f"Wages{LONERS}", {"a+b": (0, 1), "c": (2,)}),
    ],
)
def test_who_plays_together(source, name, teams):
    seating = own_game(source, name).seating
    assert dict(zip(seating.team_names, seating.teams, strict=True)) == teams


@pytest.mark.parametrize(
    ("source", "name", "outcomes"),
    [
        ("winner = lambda env, returns: 'red_0'", "Wages", [1, -1, 1, -1, -1]),
        ("winner = lambda env, returns: 'red'", "Wages", [1, -1, 1, -1, -1]),
        ("winner = lambda env, returns: None", "Wages", [0] * 5),
        ("winner = lambda env, returns: ['a', 'b']", f"Wages{LONERS}", [0.5, 0.5, -1]),
        ("places = lambda env, returns: dict(a=1, b=3, c=2)", f"Wages{LONERS}", [1, -1, 0]),
        ("places = lambda env, returns: ['b', ['a', 'c']]", f"Wages{LONERS}", [-0.5, 1, -0.5]),
    ],
)
def test_the_user_decides_the_places(source, name, outcomes):
    result = play(own_game(source, name))
    assert [step.outcome for step in result.last_steps] == outcomes
    assert result.outcome == result.score == np.sign(outcomes[0])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("TEAMS = [['a'], ['b']]", "'c' is in 0 of its TEAMS"),
        ("TEAMS = [['a', 'b'], ['b', 'c']]", "'b' is in 2 of its TEAMS"),
        ("TEAMS = [['a'], ['b', 'c', 'd']]", "'d', who is not among"),
        ("TEAMS = ['a', 'b', 'c']", "must be lists of agents"),
        ("winner = lambda env, returns: 'd'", "winner.. gave 'd'"),
        ("places = lambda env, returns: ['a', 'b']", "a place to each"),
        ("places = lambda env, returns: dict(a=1, b=2, c=float('nan'))", "a place to each"),
        ("places = winner = max", "Keep one"),
    ],
)
def test_wrong_teams_and_places_are_refused(source, message):
    with pytest.raises(UserError, match=message):
        own_game(source, f"Wages{LONERS}")


def test_a_learner_learns_only_from_the_seats_that_it_is_dealt():
    flags = "--num-bot-envs 4 --num-selfplay-envs 0 --num-steps 8 --total-timesteps 1 --num-workers 0"
    learner = train(ppo_selfplay, f"--env-id team_games:Wages {flags}").league.learners[0]
    logged = scalars("run")
    assert (logged["seat_return/red"][0][1], logged["seat_return/blue"][0][1]) == (5, 11)
    assert set(query("run/ledger.sqlite", "SELECT first, outcome, score FROM games")) == {
        ("main", -1, -3),
        ("random", -1, -3),
    }
    assert not learner.network.game_adapter.with_seats(np.zeros((1, 1)), [3])[0, :4].any()


def test_a_lopsided_game_is_judged_over_both_sides():
    first, second, other_split = Match(("main", "old"), 4), Match(("old", "main"), 7), Match(("old", "main"), 5)
    for payoff in (Payoff(num_splits=3), Payoff(by_score=True, num_splits=3)):
        for _ in range(3):  # The games on one side may all end first.
            payoff.add("main", "old", 1, 101.0, first)
        payoff.add("main", "old", -1, -500.0, other_split)
        assert payoff.record("main", "old").games == 0
        for _ in range(3):
            payoff.add("main", "old", -1, -100.0, second)
        assert payoff.record("main", "old")[3:] == (6, 1.0)
        payoff.add("main", "old", 1, 1000.0, first)
        payoff.forget("main")
        payoff.add("main", "old", -1, -100.0, second)
        assert payoff.record("main", "old").games == 0


def test_seats_of_any_worth_cancel_out_in_a_free_for_all():
    flags = (
        "--num-bot-envs 4 --num-selfplay-envs 0 --num-steps 32 --total-timesteps 500 --rank-by score --num-workers 0"
    )
    league = train(ppo_selfplay, f"--env-id team_games:Wages --env-kwargs names=[1,2,3,4,5] {flags}").league
    record = league.payoff.record("main", "random")
    assert record.games > 40 and record.wins == record.losses == 0


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_in_a_free_for_all_each_seat_has_its_own_record(workers, capsys):
    own_game("BOTS = dict(idle=lambda *_: 0)", f"Wages{LONERS}")
    evaluate(league_eval, f'--env-id "mine:Wages{LONERS}" --evals idle random --num-games 40 --num-workers {workers}')
    rows = [list(row.values()) for row in read_csv(next(Path("ratings").glob("*/seats.csv")))]
    assert [row[1:] for row in rows if row[0] == "idle"] == [
        ["a", "20", "0", "0", "20", "1.0"],
        ["b", "20", "0", "0", "20", "6.0"],
        ["c", "20", "20", "0", "0", "9.0"],
    ]
    assert "whoever plays c wins 100%" in capsys.readouterr().err


def test_a_winner_hides_the_returns_and_says_how_to_use_them(capsys):
    own_game("winner = lambda env, returns: 'predator'\nBOTS = dict(idle=lambda *_: 0)", "Tug")
    evaluate(league_eval, "--env-id mine:Tug --evals idle random --num-games 40 --rank-by score")
    assert capsys.readouterr().err.count('set RANK_BY = "score" in its module') == 2


def test_a_game_for_two_may_use_the_new_names_for_something_else(capsys):
    assert play(own_game("TEAMS = ('white', 'black')\nplaces = lambda board: 1 / 0", "Tug")).outcome == 1
    assert not capsys.readouterr().err


def test_an_ending_pays_only_what_is_left():
    source = (
        "class Tips(DartsBatch):\n    def recv(self):\n        return super().recv()._replace(reward=2)\n"
        "class Tipped(Darts):\n    make_batch = lambda self, games, watched=False: Tips(games, 3)"
    )
    batch = own_game(source, "Tipped").make_batch(1)
    batch.start(0, (Seat(),) * 3, 0)
    batch.send(np.full((len(batch.recv().game), 1), 0.5))
    assert [step.reward for step in batch.recv().finished[0].last_steps] == [-2, -5, -8]


def test_a_learner_beats_its_first_self_in_a_game_that_the_predator_cannot_lose():
    flags = "--latest-fraction 0.5 --total-timesteps 3000 --rank-by wins"
    record = train(ppo_selfplay, f"--env-id team_games:Tug {SMALL} {flags}").league.payoff.record("main", "main_0")
    assert record.games >= 20 and record.wins > 0.75 * (record.wins + record.losses)


@pytest.mark.parametrize("script", [trueskill_eval, league_eval])
def test_the_tables_show_each_roles_record(script, capsys):
    game = own_game("BOTS = dict(lazy=lambda *_: 0, keen=lambda obs, mask, rng, seat: int(seat == 'prey'))", "Tug")
    evaluate(script, "--env-id mine:Tug --evals lazy keen --num-games 41")
    assert [list(row.values()) for row in read_csv("ratings/mine-Tug/seats.csv")] == [
        ["keen", "predator", "1", "1", "0", "0", "100.0"],
        ["keen", "prey", "1", "0", "0", "1", "-99.0"],
        ["lazy", "predator", "1", "1", "0", "0", "99.0"],
        ["lazy", "prey", "1", "0", "0", "1", "-100.0"],
    ]
    assert game.rank_by == "score"
    evaluate(script, "--env-id mine:Tug --evals lazy keen random --num-games 41")
    out, err = capsys.readouterr()
    assert "By seat" in out and "whoever plays predator wins 100%" in err
    report = Path("ratings/mine-Tug/report.html").read_text()
    assert "Results by seat" in report and "whoever plays predator wins 100%" in report


@pytest.mark.parametrize(
    ("source", "name"), [("", "Chorus"), ("TEAMS = [list(range(12))]", f"Wages(names={[*range(12)]})")]
)
def test_a_game_with_no_opponent_trains_with_a_warning_and_is_not_rated(source, name, capsys):
    game = own_game(source, name)
    assert train(ppo_selfplay, f'--env-id "{game.name}" {SMALL} --total-timesteps 1000').league.global_step >= 1000
    out, err = capsys.readouterr()
    assert err.count("cannot be rated") == 1
    assert "charts/episodic_return" in out and "To rate" not in out
    with pytest.raises(UserError, match=r"cannot be rated.*charts/episodic_return"):
        evaluate(trueskill_eval, f"--env-id mine:{name.partition('(')[0]} --models-dir run --num-games 2")
    assert not Path("run/ratings").exists()


def test_rivals_that_are_always_paid_alike_are_refused():
    with pytest.raises(UserError, match=r"'b' and 'c' won and lost together.*TEAMS"):
        own_game(
            "class Game(Wages):\n    def step(self, actions):\n        obs, _, *rest = super().step(actions)\n"
            "        return obs, dict(a=-actions['b'], b=actions['b'], c=actions['b']), *rest",
            f"Game{LONERS}",
        )


def test_a_crowd_that_shares_its_reward_needs_no_teams():
    source = (
        "class Crowd(Wages):\n    def step(self, actions):\n        obs, _, *rest = super().step(actions)\n"
        "        return obs, dict.fromkeys(self.possible_agents, sum(actions.values())), *rest"
    )
    assert own_game(source, f"Crowd(names={[*range(12)]})").is_cooperative


def test_a_wage_for_staying_alive_is_not_taken_for_a_shared_reward():
    def shares_reward(prizes):
        sample = Sample(Seating(2))
        for length, prize, _ in zip((5, 50, 90), prizes, sample.seeds(), strict=False):
            for tick in range(length + 1):
                sample.add_tick([tick + prize * (tick == length), tick])
        return sample.shares_reward()

    assert shares_reward([0, 0, 0]) and not shares_reward([0, 1, -1])
