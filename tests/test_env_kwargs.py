"""A game's arguments, and PettingZoo's registry."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import evaluate, query, read_csv, train

import cleanleague
import ppo_selfplay
import trueskill_eval
from cleanleague.games import load_game
from cleanleague.games.names import folder_name, full_name, kwargs_of, words_of
from cleanleague.storage.checkpoints import load_checkpoint
from cleanleague.util.errors import UserError

SMALL = "--num-selfplay-envs 4 --num-steps 8 --num-models 1 --total-timesteps 1 --num-workers 0"
RATE = "--num-games 2 --max-games 12"


def test_values_keep_their_types_and_text_stays_text():
    words = ["size=7", "fog=true", "rate=1e-3", "a=None", "map=two rooms", "n='7'", "b=[1,False]", "c=__import__('os')"]
    name = full_name("mine:env", words)
    assert kwargs_of(name) == {
        **{"size": 7, "fog": True, "rate": 0.001, "a": None, "map": "two rooms", "n": "7", "b": [1, False]},
        "c": "__import__('os')",
    }
    assert name == full_name("mine:env", words[::-1]) == full_name(name, words) == full_name("mine:env", words_of(name))
    assert full_name("mine:env(size=7, fog=False)", ["size=9"]) == "mine:env(fog=False,size=9)"
    assert len({folder_name(full_name("mine:env", [word])) for word in ("a=1", "a=-1", "a='1'", "a=[1]")}) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("team_games:Wages --env-kwargs wage", "not of the form name=value"),
        ("team_games:Wages --env-kwargs wage=1 wage=2", "stands twice"),
        ("team_games:Wages --env-kwargs wage=1,names=2", "Put spaces between"),
        ("team_games:Wages --env-kwargs wage=1,5", "Put spaces between"),
        ("team_games:Wages --env-kwargs wage=no", "true or false"),
        ("team_games:Wages --env-kwargs wage=nan", "is unclear"),
        ("team_games:Wages --env-kwargs names=[a,b]", "quotes round any text"),
        ("team_games:Wages --env-kwargs wages=2", "Did you mean 'wage'"),
        ("team_games:Wages --env-kwargs render_mode=human", "--capture-video sets it"),
        ("team_games:Darts --env-kwargs player=2", "Did you mean 'players'"),
        ("team_games:Darts --env-kwargs players=11", "at most 10"),
        ("tictactoe --env-kwargs size=4", "takes no arguments"),
        ("openspiel/kuhn_poker --env-kwargs player=3", "Did you mean 'players'"),
        ("classic/tictactoe-v3 --env-kwargs size=4", "refuses its arguments"),
        ("classic/tictactoo-v3", "Did you mean 'classic/tictactoe-v3'"),
        ("mine/game-v0", "module:name"),
        ("mpe/simple-v3", "needs two or more"),
    ],
)
def test_what_cannot_be_meant_is_refused(flags, message):
    with pytest.raises(UserError, match=message):
        train(ppo_selfplay, f"--env-id {flags}")
    assert not Path("run").exists()


def test_each_copy_of_a_game_gets_arguments_of_its_own():
    Path("mine.py").write_text("import team_games\nenv = lambda names: team_games.Wages([names.pop(), names.pop()])")
    game = load_game("mine:env(names=['a','b','c'])")
    assert game.make_env(False).possible_agents == game.make_env(False).possible_agents == ["c", "b"]


def test_every_spelling_of_a_game_is_one_game():
    spellings = ["classic/connect_four-v3", "classic/connect_four_v3", "classic/connect_four"]
    assert {full_name(each) for each in spellings} == {spellings[0]}
    assert full_name("mpe2/simple_tag_v4") == "mpe/simple_tag-v4"
    assert full_name("openspiel/kuhn_poker(players=4)", ["players=3"]) == "openspiel/kuhn_poker(players=3)"
    assert ppo_selfplay.Args(env_id="team_games:Darts", env_kwargs=("players=6",)).num_steps == 96


def test_games_under_different_arguments_never_share_a_rating(capsys):
    for wage in (1, 2):
        train(ppo_selfplay, f"--env-id team_games:Wages --env-kwargs wage={wage} {SMALL} --run-dir runs/{wage}")
    ((settings,),) = query("runs/2/ledger.sqlite", "SELECT json FROM settings")
    assert json.loads(settings)["game"] == "team_games:Wages(wage=2)"

    def red_scores():
        tables = sorted(Path("runs/ratings").glob("*/seats.csv"))
        return [{row["score"] for row in read_csv(table) if row["seat"] == "red"} for table in tables]

    evaluate(trueskill_eval, f"--env-id team_games:Wages --env-kwargs wage=2 {RATE}")
    assert red_scores() == [{"10.0"}] and "(wage=1) are left out" in capsys.readouterr().out
    evaluate(trueskill_eval, f"--env-id team_games:Wages {RATE}")
    assert red_scores() == [{"5.0"}, {"10.0"}]
    evaluate(trueskill_eval, f"--env-id team_games:Wages --env-kwargs wage=3 {RATE}")
    assert red_scores() == [{"5.0"}, {"10.0"}, {"15.0"}]
    assert "was trained in team_games:Wages(wage=1)" in capsys.readouterr().err


def test_a_resumed_run_keeps_its_arguments_and_a_new_one_may_change_them(capsys):
    first = train(ppo_selfplay, f"--env-id team_games:Darts --env-kwargs players=4 {SMALL}")
    for typed in ("", "--env-id team_games:Darts", "--env-kwargs players=4"):
        assert train(ppo_selfplay, f"--resume run {typed}").league.game.seating.count == 4
    with pytest.raises(UserError, match="--env-kwargs cannot change"):
        train(ppo_selfplay, "--resume run --env-kwargs players=5")
    model = f"run/models/main_{first.league.global_step}.safetensors"
    with pytest.raises(UserError, match="Give the same --env-kwargs"):
        train(ppo_selfplay, f"--env-id team_games:Darts --pretrain {model} {SMALL} --run-dir other")


def test_a_registered_game_is_rated_and_played_by_path_but_not_with_a_strangers_arguments(capsys):
    run = train(ppo_selfplay, f"--env-id classic/rps_v2 --env-kwargs num_actions=5 max_cycles=2 {SMALL}")
    model = Path(f"run/models/main_{run.league.global_step}.safetensors")
    assert len(cleanleague.load_policy(model).probabilities(5, seat="player_0")) == 5
    evaluate(trueskill_eval, f"--models-dir run {RATE}")
    assert query(next(Path("run/ratings").glob("*/ledger.sqlite")), "SELECT DISTINCT ticks FROM games") == [(2,)]
    for kwargs in ("num_actions=1000001", "screen_height='/some/file'"):
        replace(load_checkpoint(model), game=f"classic/rps-v2({kwargs})").save(Path("theirs/main_1.safetensors"))
        with pytest.raises(UserError, match="If you trust those arguments"):
            evaluate(trueskill_eval, "--models-dir theirs")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "teams", "rank_by"),
    [
        ("classic/tictactoe-v3", ("player_1", "player_2"), "wins"),
        ("classic/texas_holdem-v4(num_players=3)", ("player_0", "player_1", "player_2"), "score"),
        ("mpe/simple_tag-v4", ("adversary", "agent"), "score"),
        ("mpe/simple_crypto-v3", ("eve", "alice+bob"), "score"),
        ("mpe/simple_world_comm-v3", ("adversary", "agent"), "score"),
        ("mpe/simple_reference-v3", ("agent_0", "agent_1"), None),
        ("mpe/simple_spread-v4", ("agent_0", "agent_1", "agent_2"), None),
    ],
)
def test_what_is_found_out_about_games_that_others_wrote(name, teams, rank_by):
    game = load_game(name)
    assert (game.seating.team_names, None if game.is_cooperative else game.rank_by) == (teams, rank_by)
