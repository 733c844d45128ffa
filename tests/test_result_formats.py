"""Results as other programs keep them. In every file that can be read, keen has two wins and a draw."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from helpers import evaluate, read_csv

import trueskill_eval
from cleanleague.rating import plots
from cleanleague.rating.results_files import read_all_results, read_anchors
from cleanleague.rating.tally import Tally
from cleanleague.util.errors import UserError

RECORD = [("keen", "slow", 2, 1, 0)]
SIDES = "left,right,winner\nkeen,slow,left\nslow,keen,right\nslow,keen,tie\n"
SCORES = "home_team,away_team,home_score,away_score\nkeen,slow,3,0\nslow,keen,1,4\nslow,keen,2,2\n"
TOTALS = "player,opponent,wins,draws,losses\nkeen,slow,1,1,0\nkeen,slow,1,0,0\n"
GAMES_HEADER = "iteration\tmap\tai1\tai2\ttime\twinner\tcrashed\ttimedout\n"
TOURNAMENT = (
    f"tournaments.RoundRobinTournament\nAIs\n\tslow\n\tkeen\nmaps\n\ta.xml\nmaxGameLength\t3000\n{GAMES_HEADER}"
    "0\t0\t0\t1\t90\t1\t-1\t-1\n0\t0\t1\t0\t5\t0\t1\t-1\n1\t0\t0\t1\t3000\t-1\t-1\t-1\nWins:\n0\t0\t\n2\t0\t\n"
)
FIXED_OPPONENTS = (
    f"tournaments.FixedOpponentsTournament\nAIs\n\tkeen\nopponent AIs\n\tslow\n\tkeen\nmaps\n\ta.xml\n{GAMES_HEADER}"
    "0\t0\t0\t0\t9\t0\t-1\t-1\n0\t0\t0\t1\t9\t1\t-1\t-1\n1\t0\t0\t0\t9\t0\t-1\t-1\n2\t0\t0\t0\t9\t-1\t-1\t-1\n"
)


def pgn(white, black, result, moves="1. e4 e5"):
    return f'[Event "Club"]\n[White "{white}"]\n[Black "{black}"]\n[Result "{result}"]\n\n{moves} {result}\n\n'


PGN = pgn("keen", "slow", "1-0") + pgn("slow", "keen", "0-1") + pgn("slow", "keen", "1/2-1/2")
VOTES = [
    {"model_a": "keen", "model_b": "slow", "winner": "model_a", "talk": [{"role": "user"}]},
    {"winner": "model_b", "model_a": "slow", "model_b": "keen", "judge": None},
    {"model_a": "slow", "model_b": "keen", "winner": "tie"},
]


def jsonl(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


def tally_of(content, columns=""):
    if content is not None:
        Path("results").write_bytes(content if isinstance(content, bytes) else content.encode())
    tally = Tally()
    for games in read_all_results([Path("results")], columns=columns.split()):
        tally.add(*games[:5])
    return tally


@pytest.mark.parametrize(
    "content",
    [
        SIDES,
        SIDES + "keen,keen,left\n",
        SIDES.replace("left", "model_a").replace("right", "model_b").replace("tie", "tie (bothbad)"),
        "Model A,Model B,Winner\nkeen,slow,A\nslow,keen,Model B\nslow,keen,both_bad\n",
        "model_a,model_b,winner\nkeen,slow,keen\nslow,keen,keen\nslow,keen,tie\n",
        "id,model_a,model_b,winner_model_a,winner_model_b,winner_tie\n1,keen,slow,1,0,0\n2,slow,keen,0,1,0\n3,slow,keen,0,0,1",
        "challenger,defender,win,draw,loss\nkeen,slow,1,0,0\nslow,keen,0,0,1\nslow,keen,0,1,0\n",
        "white,black,result\nkeen,slow,1-0\nslow,keen,0-1\nslow,keen,½-½\n",
        "home,away,result\nkeen,slow,H\nslow,keen,A\nslow,keen,D\n",
        SCORES,
        SCORES + "keen,slow,,\nslow,keen,NA,NA\n",
        SCORES + "Total,,6,6\n",
        SCORES.replace("3,0", "10,9"),
        SCORES.replace("home_team,away_team,home_score,away_score", "HomeTeam,AwayTeam,FTHG,FTAG"),
        "home,away,home_goals,away_goals,winner\nkeen,slow,1,1,keen\nslow,keen,0,2,keen\nslow,keen,0,0,draw\n",
        *(TOTALS + row for row in ("Total,,2,1,0", "TOTAL,Total,2,1,0", "Grand total:,All,2,1,0", "keen Total,,2,1,0")),
        *(TOTALS + row for row in ("keen,Total,2,1,0", "Total,slow,2,1,0", "Average,,1,0.5,0", "Sum,-,2,1,0")),
        TOTALS + "Average,-,1,1,0",
        "day,winner,loser,draw\n1,keen,slow,0\n2,keen,slow,0\n3,keen,slow,1\nTotal,,,1\n",
        "a,b,a_wins,b_wins,draws\nkeen,slow,2,0,1\n",
        "b,a,a_wins,b_wins,draws\nkeen,slow,0,2,1\n",
        "white,black,white_wins,draws,black_wins\nkeen,slow,1,1,0\nslow,keen,0,0,1\n",
        "model_a,model_b,wins_b,ties,wins_a,games\nslow,keen,2,1,0,3\n",
        "Home Team,Away Team,Home Wins,Draws,Away Wins\nslow,keen,0,1,2\nTotal,,0,1,2\n",
        "player1,player2,p1_wins,p2_wins,draws\nkeen,slow,2,0,1\n",
        "player,opponent,player_wins,opponent_wins,draws\nkeen,slow,2,0,1\n",
        "agent,opponent,W,L,D\nkeen,slow,2,0,1\n",
        "team1,team2,winner\nkeen,slow,1\nslow,keen,2\nslow,keen,draw\n",
        *(TOTALS + row for row in ("slow,Overall,0,1,2", "All opponents,slow,2,1,0", "keen,Combined,2,1,0")),
        *(jsonl(VOTES), jsonl(VOTES, indent=2), json.dumps(VOTES), json.dumps({"version": 2, "votes": VOTES})),
        jsonl(VOTES).replace("\n", "\r\n\r\n").encode("utf-16"),
        jsonl([{"a": "keen", "b": "slow", "a_wins": 2, "b_wins": 0, "draws": 1.0}]),
        jsonl({"players": ["slow", "keen"], "ranks": ranks} for ranks in ([1, 0], [2, 1], [1, 1])),
        jsonl({"players": [{"name": "keen"}, {"name": "slow"}], "scores": [n, 0]} for n in (1.234, 3, 0)),
        jsonl({"winner": "keen", "loser": "slow"} | more for more in ({}, {"draw": False}, {"draw": True})),
        pgn("?", "?", "?", "").replace(" ?\n", "") + PGN,
        '[White "keen"]\n[Black "slow"]\n[Result "1-0"]\n' * 2 + pgn("slow", "keen", "1/2-1/2"),
        PGN.replace("e5 0-1", "{e5 0-1"),
        PGN.replace("[Result", "% checked\n[Result"),
        PGN.replace("]\n[Black", "] [Black"),
        TOURNAMENT,
        FIXED_OPPONENTS,
        TOURNAMENT.partition("Wins:")[0],
        TOURNAMENT.replace("\n0\t0\t1", f"\n\n{GAMES_HEADER}0\t0\t1"),
        TOURNAMENT.replace("\t", ";").replace("\n", "\r\n").encode("utf-16"),
        TOURNAMENT.replace("\n", ",,\n"),
        "".join(f'"{line}"\n' for line in TOURNAMENT.splitlines()),
        PGN,
        PGN.replace("\n\n", "\n"),
        PGN.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        "Club night\n\n" + PGN + pgn("keen", "slow", "*") + pgn("?", "slow", "1-0") + pgn("keen", "keen", "1-0"),
        PGN.replace("1. e4 e5", "1. e4 {0-1 looks likely\n\n[%clk 0:01:00]} (1. d4 d5) Ke4"),
        PGN.replace('[Result "1-0"]', '[Variant "Amazons"]'),
    ],
)
def test_every_format_gives_the_same_record(content):
    assert list(tally_of(content).pairs()) == RECORD


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("player,opponent,winner\n0,1,1\n1,0,0\n", "line 3: winner is '0', which is ambiguous"),
        ("player,opponent,winner\n1,2,2\n2,1,1\n", "line 3: winner is '1', which is ambiguous"),
        ("left,right,winner\nleft,right,left\nright,left,left\n", "line 3: winner is 'left', which is ambiguous"),
        ("model_a,model_b,winner\nB,A,A\n", "line 2: winner is 'A', which is ambiguous"),
        ("player,opponent,winner\nkeen,slow,0\nslow,keen,1\n", "line 2: winner is '0'.*winner_seat=winner"),
        ("player,opponent,winner\ndraw,slow,draw\n", "a player or a draw"),
        ("left,right,result\nkeen,slow,win\n", "player=left opponent=right"),
        ("left,right,winner,weight\nkeen,slow,left,3\n", "weight is '3'"),
        ("left,right,winner,tie\nkeen,slow,left,true\n", "marked as a draw"),
        (SIDES + "keen,slow,\n", "line 5: winner is ''"),
        (SCORES + "keen,slow,1,\n", "line 5: away_score is ''"),
        (SCORES + "keen,slow,1.200,900\n", "thousands or a fraction"),
        ("home,away,home_score,away_score,winner\nkeen,slow,70,72,keen\n", "winner and the scores disagree"),
        ("winner,loser,winner_score,loser_score\nkeen,slow,1,1\n", "the scores disagree"),
        (TOTALS + "Total,slow,7,0,0", "line 4: 'Total' could be a player or a sum"),
        (TOURNAMENT.replace("\tkeen\n", ""), "ai2 is '1', but the list above has 1"),
        (TOURNAMENT.replace("90\t1", "90\t2"), "line 9: winner is '2'"),
        (TOURNAMENT.partition("3000\t-1")[0], "line 11: winner is ''"),
        (PGN.replace("e5 1-0", "e5 0-1"), "game 1: its Result tag says 1-0, but its moves end in 0-1"),
        (PGN.replace("\n", " "), "no header"),
        (TOTALS + "keen,t,3,2,0\nkeen,Average,2,1,0", "'Average' could be a player or a sum"),
        (PGN.replace('[Black "slow"]', "[Black slow]"), "game 1: it needs one"),
        (pgn("keen", "slow", "*"), "no results"),
        ("Week 1\nplayer;rival;result\na;b;win\n", "Its columns are player, rival, result. Say which"),
        ("x,y,x_won,y_won\nk,s,1,2\n", "are x, y, x_won, y_won.*wins=COLUMN draws=COLUMN losses=COLUMN"),
        ("p1\tp2\tres\na\tb\twin\n", "columns are p1, p2, res.*--results-columns"),
        (TOTALS + "slow,Overall,5,0,7", "line 4: 'Overall' could be a player or a sum"),
        ("white,black,result,white_wins,black_wins\nk,s,1-0,30,41\n", "could be one game, by its result, or many"),
        ("player1,player2,player3,winner\nk,s,t,k\n", "a result must have two"),
        (
            jsonl([{"players": ["k", "s", "t"], "ranks": [0, 1, 2]}]),
            "record 1 has 3 players, but a result must have two",
        ),
        (jsonl([{"one": "k", "two": "s"}]), "Its columns are one, two"),
        (jsonl([*VOTES, {"model_a": "k", "model_b": "s"}]), "record 4: winner is ''"),
        (jsonl(VOTES)[:-5], "not valid JSON .*line 3"),
        (jsonl([*VOTES, 7]), "record 4 is no object"),
    ],
)
def test_what_could_be_read_two_ways_is_refused(content, message):
    with pytest.raises(UserError, match=message):
        tally_of(content)


def test_numbered_players_are_read_once_the_winner_column_is_plain():
    numbered = "player,opponent,winner\n0,1,1\n1,0,0\n"
    assert tally_of(numbered, "winner_seat=winner").record("1", "0") == (2, 0, 0)
    assert tally_of(numbered, "winner_name=winner").record("1", "0") == (1, 0, 1)
    assert tally_of(numbered + "7,0,7\n").totals() == {"0": [1, 0, 2], "1": [1, 0, 1], "7": [1, 0, 0]}


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            "P 1,P 2,who\nkeen,slow,keen\nP 1,P 2,who\nslow,keen,keen\nslow,keen,tie\n",
            "player=p1 opponent=p2 winner=who",
        ),
        ("opponent,player,result\nkeen,slow,w\nkeen,slow,w\nkeen,slow,d\n", "player=opponent opponent=player"),
        ("player,opponent,result,real\nkeen,slow,l,w\nkeen,slow,l,w\nkeen,slow,l,d\n", "result=real"),
        ("player,opponent,result,count\nkeen,slow,w,7\nkeen,slow,w,8\nkeen,slow,d,9\n", "count="),
        ("a,b,x,y\nkeen,slow,2,0\nkeen,slow,2,0\nkeen,slow,0,0\n", "home=a away=b home_score=x away_score=y"),
    ],
)
def test_the_flag_maps_columns(content, columns):
    assert list(tally_of(content, columns).pairs()) == RECORD


def test_a_table_without_draws_is_read_if_no_column_could_hold_them():
    assert tally_of("a,b,a_wins,b_wins\nkeen,slow,2,1\n").record("keen", "slow") == (2, 0, 1)
    content = "player,opponent,wins,losses,even\nkeen,slow,2,1,4\n"
    assert tally_of(content, "draws=even").record("keen", "slow") == (2, 4, 1)
    with pytest.raises(UserError, match=r"no column of draws. Its other columns are even"):
        tally_of(content)
    assert tally_of(content, "draws=").record("keen", "slow") == (2, 0, 1)


@pytest.mark.parametrize(
    ("columns", "message"),
    [("left", "such as player="), ("bot=player", "Yours goes after the ="), ("payoff=chips", "a column 'chips'")],
)
def test_a_slip_in_the_flag_is_refused(columns, message):
    with pytest.raises(UserError, match=message):
        tally_of(SIDES, columns)


def test_scores_become_margins_on_the_leaderboard():
    Path("scores.csv").write_text(SCORES.replace("home_team", "host"))
    evaluate(trueskill_eval, "--results scores.csv --results-columns home_team=host")
    board = [(row["name"], row["score"]) for row in read_csv("ratings/results/leaderboard.csv")]
    assert board == [("keen", "2.0"), ("slow", "-2.0")]


def test_two_ais_of_one_name_stay_apart_and_joined_tournaments_keep_their_own_lists():
    assert tally_of(TOURNAMENT.replace("slow", "keen")).record("keen #1", "keen #0") == (2, 1, 0)
    assert tally_of(FIXED_OPPONENTS + TOURNAMENT + FIXED_OPPONENTS).record("keen", "slow") == (6, 3, 0)
    assert tally_of(TOURNAMENT.replace("keen", "MCTS(100, -1)")).record("MCTS(100, -1)", "slow") == (2, 1, 0)


def test_microrts_pys_database():
    def run(script):
        with closing(sqlite3.connect("results")) as database:
            database.executescript(script)

    run("CREATE TABLE ai (id INTEGER PRIMARY KEY, name); INSERT INTO ai VALUES (4, 'slow'), (9, 'keen')")
    with pytest.raises(UserError, match=r"cannot be read as MicroRTS-Py's league .no such table"):
        tally_of(None)
    run(
        "CREATE TABLE matchhistory (id INTEGER PRIMARY KEY, challenger_id, defender_id, win, draw, loss);"
        "INSERT INTO matchhistory VALUES (1, 9, 4, 1, 0, 0), (2, 4, 9, 0, 0, 1), (3, 4, 9, 0, 1, 0), (4, 4, 4, 1, 0, 0)"
    )
    before = Path("results").read_bytes()
    assert list(tally_of(None).pairs()) == RECORD
    assert Path("results").read_bytes() == before
    run("DELETE FROM ai WHERE id = 4")
    with pytest.raises(UserError, match="match 1: one of its players is not in the table ai"):
        tally_of(None)
    with pytest.raises(UserError, match="cannot be read"):
        tally_of(before[:200])


def test_pgn_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "chess.pgn", None)
    with pytest.raises(UserError, match="pip install chess"):
        tally_of(PGN)


@pytest.mark.parametrize("row", ["Total,50,3", "TOTAL:,,", "Grand Total,900,200", "Average,25,1.5"])
def test_a_summary_row_is_no_anchor(row, capsys):
    Path("anchors.csv").write_text(f"name,mu,sigma\nkeen,30,1\nslow,20,2\n{row}\n")
    assert read_anchors("anchors.csv") == {"keen": (30, 1), "slow": (20, 2)}
    assert "line 4: this row sums up others" in capsys.readouterr().err


def test_players_whose_names_only_sound_like_sums_stay():
    Path("anchors.csv").write_text("name,mu,sigma\nkeen,30,1\nTotal War,20,2\naverage,31,1\n")
    assert list(read_anchors("anchors.csv")) == ["keen", "Total War", "average"]
    assert tally_of(TOTALS + "average,slow,4,0,0\nTotal War,keen,3,0,0").totals().keys() >= {"average", "Total War"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model_a,model_b,result\nA,B,A\nB,A,A\n", "line 3: .*a player's name or a side"),
        ("player,opponent,color,result\nme,bob,white,0-1\nme,bob,black,0-1\n", "line 3: .*White's or the player's"),
        ("player,opponent,payoff\nkeen,slow,1\nslow,keen,0\nslow,keen,0.5\n", "line 3: .*could be a draw"),
        ("model_a,model_b,winner_model_a,winner_model_b,winner_tie\nk,s,1,1,0\n", "exactly one"),
        ("model_a,model_b,winner_model_a,winner_model_b,winner_tie\nk,s,0,0,0\n", "exactly one"),
        ("us,them,winner\nk,s,k\n", "player=COLUMN opponent=COLUMN"),
    ],
)
def test_more_that_could_be_read_two_ways(content, message):
    with pytest.raises(UserError, match=message):
        tally_of(content)


@pytest.mark.parametrize(
    ("content", "message", "pairs"),
    [
        ("player,opponent,result,player_score,opponent_score\nk,s,win,68,72\n", "left out", [("k", "s", 1, 0, 0)]),
        ("player,opponent,winner,player_score,opponent_score\nk,s,k,3,ret.\n", "left out", [("k", "s", 1, 0, 0)]),
        (
            "player,opponent,wins,draws,losses\nk,s,2,0,1\nk,t,1,0,1\nk,Overall,3,0,2\n",
            "sums up others",
            [("k", "s", 2, 0, 1), ("k", "t", 1, 0, 1)],
        ),
    ],
)
def test_what_is_read_with_a_warning(content, message, pairs, capsys):
    assert list(tally_of(content).pairs()) == pairs
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        "player,opponent,result\nk,s,win\ns,k,loss\nk,s,draw\ns,k,draw\n",
        "player,opponent,payoff\nk,s,3\ns,k,-3\nk,s,0\ns,k,0\n",
        "player,opponent,wins,draws,losses\nk,s,1,1,0\ns,k,0,1,1\nk,k,0,0,0\n",
        "a,b,a_wins,b_wins,draws\nk,s,1,0,1\ns,k,0,1,1\n",
    ],
)
def test_a_few_mirrored_rows_need_the_users_word(content):
    with pytest.raises(UserError, match=r"mirrored=same.*mirrored=separate"):
        tally_of(content)
    assert tally_of(content, "mirrored=same").record("k", "s") == (1, 1, 0)
    assert tally_of(content, "mirrored=separate").record("k", "s") == (2, 2, 0)


@pytest.mark.parametrize(
    ("content", "record"),
    [
        ("player,opponent,wins,draws,losses\nk,s,50,20,30\ns,k,30,20,50\nk,t,1,0,0\n", (50, 20, 30)),
        ("player,opponent,wins,draws,losses\nk,s,50,20,30\ns,k,31,19,50\n", (100, 39, 61)),
        ("game_id,player,opponent,result\n1,k,s,win\n2,k,s,draw\n2,s,k,draw\n1,s,k,loss\n", (1, 1, 0)),
        ("game_id,player,opponent,result\n1,k,s,win\n2,s,k,loss\n", (2, 0, 0)),
        ("white,black,white_wins,draws,black_wins\nk,s,50,20,30\ns,k,30,20,50\n", (100, 40, 60)),
        ("left,right,winner\nk,s,left\ns,k,right\n", (2, 0, 0)),
    ],
)
def test_a_game_that_is_listed_from_both_sides_counts_once(content, record):
    assert tally_of(content).record("k", "s") == record


def test_a_players_overall_record_spans_both_columns():
    content = "player,opponent,wins,draws,losses\na,b,6,0,2\nb,c,3,0,1\nb,Overall,5,0,7\n"
    assert tally_of(content).totals() == {"a": [6, 0, 2], "b": [5, 0, 7], "c": [1, 0, 3]}


@pytest.mark.filterwarnings("error")
@pytest.mark.figures
def test_names_that_the_font_lacks_stay_apart_in_the_figures(monkeypatch):
    monkeypatch.setattr(plots, "_FONTS", ["DejaVu Sans"])
    svg = plots.leaderboard_bars(dict.fromkeys(["田中", "山田", "Жук"], (25, 20, 30)), [], "skill", Path("board"))
    assert all(label in svg for label in ("[7530][4E2D]", "[5C71][7530]", "Жук"))


def test_one_slip_does_not_hide_that_games_are_listed_from_both_sides():
    table = "player,opponent,wins,draws,losses\n" + "".join(f"k,{n},5,2,3\n{n},k,3,2,5\n" for n in "stuv")
    assert tally_of(table + "k,w,5,2,3\nw,K,3,2,5\n").totals()["k"] == [25, 10, 15]
    cut_short = "game_id,player,opponent,result\n1,k,w,win\n1,w,k,loss\n2,k,w,win\n"
    for content in (table + "k,w,5,2,3\nw,k,3,2,6\n", cut_short):
        with pytest.raises(UserError, match="from both sides, but w and k disagree"):
            tally_of(content)
