import dataclasses
import functools

import numpy as np
import pytest

from cleanleague.games import load_game
from cleanleague.games.interface import Seat
from cleanleague.games.tree import CHANCE
from cleanleague.util.errors import UserError

pyspiel = pytest.importorskip("pyspiel")

from cleanleague.games.openspiel.game import SpielGame  # noqa: E402
from cleanleague.games.openspiel.strings import parse  # noqa: E402


@functools.cache
def spiel(text):
    return SpielGame(parse(text))


def policy_of(kind, tree):
    weights = np.random.default_rng(0).random(tree.mask.shape) * tree.mask
    if kind == "deterministic":
        return np.eye(weights.shape[1])[weights.argmax(1)]
    return tree.bots["random"] if kind == "uniform" else weights / weights.sum(1, keepdims=True)


def looked_up(tree, policy):
    rows = {(obs.tobytes(), mask.tobytes()): row for obs, mask, row in zip(tree.obs, tree.mask, policy, strict=True)}
    assert len(rows) == len(policy)
    return lambda obs, mask: rows[obs.tobytes(), mask.tobytes()]


def their_nash_conv(game, row_for):
    """By OpenSpiel's own best response, which takes only turn-based games."""
    simultaneous = game.get_type().dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS
    turns, table = pyspiel.convert_to_turn_based(game) if simultaneous else game, {}

    def visit(state, original, first=None):
        if state.is_player_node():
            row = row_for(original, state.current_player())
            table[state.information_state_string()] = [(action, row[action]) for action in state.legal_actions()]
        for action in state.legal_actions():
            if not original.is_simultaneous_node():
                visit(state.child(action), original.child(action))
            elif first is None:
                visit(state.child(action), original, action)
            else:
                after = original.clone()
                after.apply_actions([first, action])
                visit(state.child(action), after)

    visit(turns.new_initial_state(), game.new_initial_state())
    return pyspiel.nash_conv(turns, pyspiel.TabularPolicy(table))


@pytest.mark.parametrize("kind", ["uniform", "random", "deterministic"])
@pytest.mark.parametrize(
    "text",
    [
        "kuhn_poker",
        "leduc_poker",
        "goofspiel(num_cards=3,imp_info=True)",
        "matrix_brps",
        "matrix_pd",
        "kuhn_poker(players=3)",
    ],
)
def test_exploitability_is_openspiels_nash_conv_for_each_seat(text, kind):
    game = spiel(text)
    policy = policy_of(kind, game.tree)
    row = looked_up(game.tree, policy)
    expected = their_nash_conv(game.rules.game, lambda state, seat: row(*game.read_original(state, None, seat)))
    assert game.tree.exploitability(policy) == pytest.approx(expected / game.seating.count, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["uniform", "random", "deterministic"])
def test_our_tic_tac_toe_is_as_exploitable_as_openspiels(kind):
    tree = load_game("tictactoe").tree
    policy = policy_of(kind, tree)
    row = looked_up(tree, policy)

    @functools.cache
    def row_for(text, seat):
        cells = np.array([list(line) for line in text.split()])
        obs = np.stack([cells == "xo"[seat], cells == "ox"[seat]], 2)
        return row(obs.astype(np.int8), (cells == ".").ravel().astype(np.int8))

    expected = their_nash_conv(pyspiel.load_game("tic_tac_toe"), lambda state, seat: row_for(str(state), seat))
    assert tree.exploitability(policy) == pytest.approx(expected / 2, abs=1e-9)


def test_leduc_has_its_published_size_and_figure():
    tree = load_game("openspiel/leduc_poker").tree
    assert (len(tree.nodes), tree.obs.shape, tree.mask.shape) == (9457, (936, 30), (936, 3))
    assert tree.exploitability(tree.bots["random"]) == pytest.approx(2.3736, abs=1e-4)


def test_kuhns_equilibrium_cannot_be_exploited_and_costs_the_first_seat_an_eighteenth():
    tree = spiel("kuhn_poker").tree
    bets = {"": (0, 0, 0), "p": (1 / 3, 0, 1), "b": (0, 1 / 3, 1), "pb": (0, 1 / 3, 1)}  # With a jack, queen or king.
    histories = ["".join("pb"[move] for move in obs[5:].reshape(3, 2).nonzero()[1]) for obs in tree.obs]
    bet = np.array([bets[history][obs[2:5].argmax()] for history, obs in zip(histories, tree.obs, strict=True)])
    policy = np.stack([1 - bet, bet], 1)
    assert tree.exploitability(policy) == pytest.approx(0, abs=1e-12)
    assert np.array(tree.values(policy)) == pytest.approx(np.array([[-1, 1], [-1, 1]]) / 18)


def test_tic_tac_toes_tree_holds_what_its_batch_shows_and_what_its_bots_do():
    game = load_game("tictactoe")
    tree, batch = game.tree, game.make_batch(200)
    assert (len(tree.nodes), len(tree.obs)) == (549_946, 4520)
    figures = {name: tree.exploitability(policy) for name, policy in tree.bots.items()}
    assert figures["random"] == pytest.approx(0.9598, abs=1e-4)
    assert figures["perfect"] == pytest.approx(0, abs=1e-12)
    assert 0.1 < figures["block_win"] < figures["random"]
    row = looked_up(tree, tree.bots["block_win"])
    for index in range(200):
        batch.start(index, (Seat(adviser="block_win"),) * 2, index)
    while len((ready := batch.recv()).game):
        actions = batch.advice()
        assert all(row(obs, mask)[action] for obs, mask, action in zip(ready.obs, ready.mask, actions, strict=True))
        batch.send(actions)


@pytest.mark.parametrize("text", ["chess", "go", "negotiation", "dark_hex_ir(board_size=2)"])
def test_there_is_no_tree_if_it_is_large_or_hides_its_chance_or_forgets(text):
    assert spiel(text).tree is None


def test_a_game_that_remembers_has_the_tree_that_its_forgetful_twin_lacks():
    assert spiel("dark_hex(board_size=2)").tree.has_perfect_recall


def test_a_tree_that_outgrows_its_estimate_is_given_up(monkeypatch):
    monkeypatch.setattr("cleanleague.games.openspiel.unfold.MAX_NODES", 57)
    assert SpielGame(parse("kuhn_poker")).tree is None
    monkeypatch.setattr("cleanleague.games.openspiel.unfold.MAX_NODES", 58)
    assert (SpielGame(parse("kuhn_poker")).tree.nodes["mover"] == CHANCE).sum() == 4


def test_a_tree_with_imperfect_recall_gives_no_figure():
    tree = spiel("kuhn_poker").tree
    nodes = tree.nodes.copy()
    nodes["infoset"] = nodes["ticks"] % 2  # Seat 0 forgets that it has moved.
    with pytest.raises(UserError, match="imperfect recall"):
        dataclasses.replace(tree, nodes=nodes).exploitability(tree.bots["random"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (np.transpose, "shape"),
        (lambda policy: policy * np.nan, "NaN"),
        (lambda policy: policy - 1, "not logits"),
        (lambda policy: policy * 2, "add up to 1"),
        (lambda policy: np.full_like(policy, 1 / 3), "mask"),
    ],
)
def test_what_is_no_policy_is_refused(spoil, message):
    tree = spiel("leduc_poker").tree
    with pytest.raises(UserError, match=message):
        tree.exploitability(spoil(tree.bots["random"]))
