import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers import evaluate, query, read_csv, save_player
from kuhn import STRATEGIES, Kuhn, exact_chips

import league_eval
import trueskill_eval
from cleanleague.games import GAMES, load_game
from cleanleague.rating.crossplay import CrossPlay
from cleanleague.rating.entrants import Entrant
from cleanleague.rating.scores import find_disagreement, fit_scores, pair_scores
from cleanleague.rating.tally import Tally
from cleanleague.util.errors import UserError

BOTS = "--env-id kuhn --bots all"


@pytest.fixture(autouse=True)
def kuhn(monkeypatch):
    monkeypatch.setitem(GAMES, "kuhn", "kuhn:Kuhn")


def column(path, key, value):
    return {row[key]: row[value] for row in read_csv(path)}


def tally_of(scores):
    """From each pair's scores and how often each came up."""
    tally = Tally()
    for pair, counts in scores.items():
        for score, count in counts.items():
            tally.add(*pair, int(np.sign(score)), count, score)
    return tally


@pytest.mark.slow
@pytest.mark.figures
def test_in_poker_always_betting_takes_the_pots_and_the_equilibrium_the_chips(capsys):
    evaluate(league_eval, BOTS)
    assert "wins more often than equilibrium, but scores less" in capsys.readouterr().err
    for row in read_csv("ratings/kuhn/crossplay.csv"):
        reach = float(row["high"]) - float(row["score"])
        assert reach < 0.05
        assert float(row["score"]) == pytest.approx(exact_chips(row["player"], row["opponent"]), abs=2 * reach)
    assert float(column("ratings/kuhn/nash.csv", "name", "nash_score")["equilibrium"]) > -0.04
    exact = {name: sum(exact_chips(name, other) for other in STRATEGIES) / 3 for name in STRATEGIES}
    board = {name: float(score) for name, score in column("ratings/kuhn/leaderboard.csv", "name", "score").items()}
    assert board == pytest.approx(exact, abs=0.035)
    assert list(board) == sorted(exact, key=exact.get, reverse=True)

    evaluate(league_eval, f"{BOTS} --rank-by wins")
    assert "--rank-by score gives the other order" in capsys.readouterr().err
    assert "--rank-by score gives the other order" in Path("ratings/kuhn/report.html").read_text()
    assert read_csv("ratings/kuhn/leaderboard.csv")[0]["name"] == "always_bet"
    assert read_csv("ratings/kuhn/nash.csv")[0]["name"] == "always_bet"
    assert not Path("ratings/kuhn/field_scores.csv").exists()


def test_games_go_on_until_the_order_is_settled_and_a_second_run_needs_none(capsys):
    flags = "--env-id kuhn --evals always_bet equilibrium"
    evaluate(trueskill_eval, flags)
    assert "The order is settled" in capsys.readouterr().out
    first, second = board = read_csv("ratings/kuhn/leaderboard.csv")
    assert (first["name"], second["name"]) == ("equilibrium", "always_bet")
    assert int(first["wins"]) < int(second["wins"])
    assert 400 <= int(first["games"]) < 20_000
    ((mean,),) = query("ratings/kuhn/ledger.sqlite", "SELECT AVG(IIF(first = 'equilibrium', score, -score)) FROM games")
    assert float(first["score"]) == pytest.approx(mean, abs=1e-6)
    scores = read_csv("ratings/kuhn/field_scores.csv")
    evaluate(trueskill_eval, flags)
    assert "Played 0 new games" in capsys.readouterr().out
    assert (read_csv("ratings/kuhn/leaderboard.csv"), read_csv("ratings/kuhn/field_scores.csv")) == (board, scores)


@pytest.mark.parametrize(
    ("limit", "message"), [("--max-games-per-player", "are not settled. Raise"), ("--max-games", "Reached --max-games")]
)
def test_level_players_stop_at_the_cap(limit, message, capsys):
    evaluate(trueskill_eval, f"--env-id kuhn --evals kings_only equilibrium {limit} 500")
    assert message in capsys.readouterr().out
    assert read_csv("ratings/kuhn/leaderboard.csv")[0]["games"] == "500"


def test_in_a_large_field_each_checkpoint_meets_the_bots_and_a_sample_of_rivals(monkeypatch, capsys):
    monkeypatch.setattr(trueskill_eval, "SMALL_SCORE_FIELD", 4)
    monkeypatch.setattr(trueskill_eval, "LEAST_SCORE_RIVALS", 3)
    for step in range(10):
        save_player(f"runs/a/models/main_{step}.safetensors", "kuhn", seed=step, step=step)
    for _ in range(2):
        evaluate(trueskill_eval, "--models-dir runs --bots random --num-games 4 --max-games-per-player 40")
    assert capsys.readouterr().out.count("Played 0 new games") == 1
    pairs = [{row["player"], row["opponent"]} for row in read_csv("runs/ratings/kuhn/payoff.csv")]
    assert len(pairs) < 45
    for name in (f"main_{step}" for step in range(10)):
        assert {name, "random"} in pairs
        assert sum(name in pair for pair in pairs) >= 4
    board = {row["name"]: (row["run"], row["step"]) for row in read_csv("runs/ratings/kuhn/leaderboard.csv")}
    assert (board["main_7"], board["random"]) == (("a", "7"), ("", ""))


def test_the_order_allows_for_the_opposition():
    Path("games.csv").write_text("player,opponent,payoff\n" + "best,good,1\ngood,poor,4\nbully,poor,3\n" * 30)
    evaluate(trueskill_eval, "--results games.csv --rank-by score")
    board = column("ratings/results/leaderboard.csv", "name", "score")
    assert list(board.items()) == [("best", "1.0"), ("good", "1.5"), ("bully", "3.0"), ("poor", "-3.5")]
    # The strengths are 5, 4, 3 and 0, and each is set against the mean of the other three.
    fitted = column("ratings/results/field_scores.csv", "name", "field_score")
    assert list(map(float, fitted.values())) == pytest.approx([8 / 3, 4 / 3, 0, -4], abs=1e-5)


def test_a_pairs_error_by_hand():
    (estimate,) = pair_scores(tally_of({"ba": {3: 10, -1: 30}})).values()
    assert (estimate.mean, estimate.error) == pytest.approx((0, (120 + 4 * 3) ** 0.5 / 40))


@pytest.mark.parametrize(("share_met", "games"), [(1, 100), (0.3, 100), (0.8, 2)])
def test_field_scores_lie_within_their_errors_of_the_truth(share_met, games):
    rng, tally, size = np.random.default_rng(0), Tally(), 100
    strength, matchups = rng.normal(0, 1, size), np.triu(rng.normal(0, 0.5, (size, size)), 1)
    truth = np.subtract.outer(strength, strength) + matchups - matchups.T
    for a, b in itertools.combinations(range(size), 2):
        if rng.random() < share_met:
            scores = rng.normal(truth[a, b], 4, games)
            for side in (-1, 1):  # Two values with the same mean and spread stand for them all.
                tally.add(str(a), str(b), 0, games // 2, scores.mean() + side * scores.std())
    fitted = fit_scores(tally)
    misses = [(fitted[str(a)].mean - truth[a].sum() / (size - 1)) / fitted[str(a)].error for a in range(size)]
    assert np.std(misses) == pytest.approx(1, abs=0.2)


def test_only_a_clear_disagreement_counts():
    assert find_disagreement(tally_of({"ab": {1: 700, -5: 300}})) == ("a", "b")
    assert find_disagreement(tally_of({"ab": {1: 7, -5: 3}})) is None
    assert find_disagreement(tally_of({"ab": {2: 700, -1: 300}})) is None
    assert find_disagreement(tally_of({"ab": {1: 900, -1: 100}, "cd": {50: 600, -50: 400}})) is None  # Never met.


@pytest.mark.parametrize("unit", [1, 1e-4, 1e6])
def test_nash_cycles_forgetting_and_runs_go_by_score_at_any_scale(unit):
    """Each pair's winner on chips loses most of the hands."""
    edges = {"ab": 1, "bc": 2, "ca": 3}
    tally = tally_of({pair: {(4 * edge + 3) * unit: 500, -unit: 1500} for pair, edge in edges.items()})
    players = {
        name: Entrant(name, save_player("unused.safetensors", step=step), run)
        for name, run, step in (("a", "one", 1), ("b", "one", 2), ("c", "two", 1))
    }
    table = CrossPlay(tally, "abc", players, by_score=True)
    assert {row.name: row.nash_weight for row in table.nash} == pytest.approx({"a": 2 / 6, "b": 3 / 6, "c": 1 / 6})
    assert [(cycle.players, cycle.weakest.value) for cycle in table.cycles] == [(tuple("abc"), pytest.approx(unit))]
    assert [(each.player, each.score.value) for each in table.forgetting] == [("b", pytest.approx(-unit))]
    ((run, _, score),) = table.populations
    assert (run, score.value) == ("one", pytest.approx(2 * unit))
    assert 1.6 * unit < score.low < 1.9 * unit < 2.1 * unit < score.high < 2.4 * unit
    assert CrossPlay(tally, "abc", players).cycles[0].players == tuple("acb")


@pytest.mark.parametrize("script", [trueskill_eval, league_eval])
def test_results_without_scores_and_anchors_still_count(script, capsys):
    Path("games.csv").write_text("winner,loser\n" + "human,random\n" * 9)
    Path("anchors.csv").write_text("name,mu,sigma\nrandom,10,1\n")
    evaluate(script, "--results games.csv --rank-by score")
    assert "so the players are ranked by wins" in capsys.readouterr().err
    assert column("ratings/results/leaderboard.csv", "name", "score") == {"human": "", "random": ""}
    evaluate(script, "--env-id kuhn --evals always_bet --anchors anchors.csv --results games.csv --num-games 400")
    assert "they count only toward TrueSkill" in capsys.readouterr().err
    board = {row["name"]: row for row in read_csv("ratings/kuhn/leaderboard.csv")}
    assert list(board) == ["always_bet", "random", "human"]
    assert (board["random"]["mu"], board["human"]["wins"], board["human"]["score"]) == ("10.0", "9", "")


def test_a_games_bad_choice_is_refused(monkeypatch):
    monkeypatch.setattr(Kuhn, "rank_by", "chips")
    with pytest.raises(UserError, match="rank_by of kuhn is 'chips'"):
        evaluate(league_eval, BOTS)


@pytest.mark.slow
def test_a_pettingzoo_module_chooses_with_rank_by(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    for name, line in (("by_default", ""), ("by_wins", "RANK_BY = 'wins'"), ("by_slip", "RANK_BY = 'chips'")):
        Path(f"{name}.py").write_text(f"from pettingzoo.classic.rps.rps import parallel_env\n{line}\n")
    assert [load_game(f"{name}:parallel_env").rank_by for name in ("by_default", "by_wins")] == ["score", "wins"]
    with pytest.raises(UserError, match="its RANK_BY is 'chips'"):
        load_game("by_slip:parallel_env")
