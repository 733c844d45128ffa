from pathlib import Path

import pytest

from cleanleague.rating.results_files import read_all_results, read_anchors
from cleanleague.rating.tally import Tally
from cleanleague.util.errors import UserError

CLEAN = "player,opponent,wins,draws,losses\nané,b,2,1,1\n"


def results(content, known=()):
    Path("results.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    tally = Tally()
    for result in read_all_results([Path("results.csv")], known):
        tally.add(*result)
    return list(tally.pairs())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN + "b,b,1,0,0",
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")),
        *((CLEAN + "\x1a").encode(encoding) for encoding in ("utf-8", "utf-16-be", "cp1252")),
        "# coding: cp1252\n" + CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,,,,\n", ",\n")),
        "Our results, week 2\n\n" + CLEAN.replace("player", "Player").replace("2,1,1", "2.0,1,1"),
        "challenger,defender,wins,draws,losses\nané,b,1,1,0\nb,ané,1,0,1\n",
        "losses,note,opponent,player,draws,wins\n1,hello,b,ané,1,2\n",
        "player,opponent,result\nané,b,win\nané,b,win\nb,ané,Draw\nané,b,loss\n",
        "player;opponent;result\nané;b;1\nb;ané;0\nb;ané;0,5\nané;b;0\n",
        "player,opponent,result\nané,b,1E+00\nb,ané,0E+00\nb,ané,5E-01\nané,b,0-1\n",
        "player,opponent,outcome\nané,b,1\nb,ané,-1\nb,ané,0\nané,b,-1\n",
        "player,opponent,winner\nané,b,ané\nb,ané,ané\nb,ané,draw\nané,b,b\n",
        "winner,loser,result\nané,b,win\nané,b,\nb,ané,draw\nb,ané,win\n",
        (CLEAN + "\x1a").encode("utf-16"),
        "winner,loser,score\nané,b,1-0\nané,b,3\nb,ané,1/2-1/2\nb,ané,\n",
        "winner,loser,is_draw\nané,b,0\nané,b,0\nb,ané,1\nb,ané,0\n",
        "winner,loser,draw\nané,b,false\nané,b,\nb,ané,TRUE\nb,ané,0\n",
    ],
)
def test_every_form_gives_the_same_record(content):
    assert results(content) == [("ané", "b", 2, 1, 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("player,opponent,wins,draws,losses\n", "no results"),
        (CLEAN + "a,b,1.5,0,0", "line 3: wins is '1.5'"),
        (CLEAN + "a,b,-1,0,0", "line 3: wins is '-1'"),
        (CLEAN + "a,b,1.000,0,0", "thousands or a fraction"),
        (CLEAN + "a,b,1,000,0,0", "more cells"),
        (CLEAN + "a,b,1", "line 3: losses is ''"),
        (CLEAN + ",b,1,0,0", "player is empty"),
        ("player,opponent,result\na,b,1\na,b,0\n", "line 3: .* a loss or a draw"),
        ("player,opponent,winner\na,b,c\n", "winner is 'c'"),
        ("winner,loser,result\na,b,0\n", "result is '0'"),
        (CLEAN + "a\x1b[0m,b,1,0,0", "control character"),
        ('winner,loser\na,b\nb,"c\na,c\nc,b\n', "line 3: the file ends inside quotes"),
        ('winner,loser\nb,"c\na,"c\nc,b\n', "line 2: loser runs over several lines"),
        ("player,opponent,result,count\na,b,win,90\n", "line 2: count is '90'"),
        ("player,opponent,result,winner\na,b,win,b\n", "line 2: result and winner disagree"),
        (CLEAN.encode() + "ané,c,1,0,0".encode("cp1252"), "one known encoding"),
        (CLEAN.encode("utf-8-sig") + "ané,c,1,0,0".encode("cp1252"), "one known encoding"),
        (CLEAN.encode("utf-16")[:-1], "one known encoding"),
        (bytes(range(256)), "one known encoding"),
        (b"PK\x03\x04...", "workbook"),
    ],
)
def test_what_cannot_be_read_surely_is_refused_with_its_line(content, message):
    with pytest.raises(UserError, match=message):
        results(content)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *((name, "cp1252") for name in ("ß", "José", "Škoda", "€uro", "Þór")),
        *((name, code) for name in ("Ж", "Иванов", "田中", "🤖") for code in ("utf-8", "utf-16", "utf-16-le")),
    ],
)
@pytest.mark.parametrize("title", ["", "x" * 100_000 + "," + "y" * 100_000 + ",z\n"], ids=["short", "long"])
def test_one_name_at_the_very_end_keeps_its_letters(name, encoding, title):
    assert results(f"{title}winner,loser\nA,{name}".encode(encoding)) == [("A", name, 1, 0, 0)]


def test_kinds_of_space_make_no_second_player():
    assert results(CLEAN.replace("ané", "a\xa0z") + "a z,b,1,0,0\n") == [("a z", "b", 3, 1, 1)]


def test_a_name_in_another_letter_case_is_the_same_player_unless_the_two_meet(capsys):
    assert results(CLEAN + "ANÉ,b,1,0,0\n") == [("ané", "b", 3, 1, 1)]
    assert "'ANÉ' is read as 'ané'" in capsys.readouterr().err
    assert results(CLEAN, known=["B"]) == [("B", "ané", 1, 1, 2)]
    assert results(CLEAN, known=["B", "b"]) == [("ané", "b", 2, 1, 1)]
    assert results(CLEAN + "B,b,1,0,0\n") == [("B", "b", 1, 0, 0), ("ané", "b", 2, 1, 1)]


def test_anchors():
    Path("anchors.csv").write_text("Name;Sigma;Mu\ncoacAI;1,23;37,89\n")
    assert read_anchors("anchors.csv") == {"coacAI": (37.89, 1.23)}
    for row, message in (("a,1,-1", "sigma from 0"), ("a,nan,1", "plain number"), ("a,1,1\na,2,1", "another rating")):
        Path("anchors.csv").write_text(f"name,mu,sigma\n{row}\n")
        with pytest.raises(UserError, match=message):
            read_anchors("anchors.csv")
