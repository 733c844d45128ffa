"""play.py's server. It listens on loopback, and answers only its own page."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Callable
from typing import Any

import flask
from werkzeug.exceptions import HTTPException
from werkzeug.serving import make_server

from cleanleague.util.errors import UserError, require
from cleanleague.web.lineup import Lineup

HOST = "127.0.0.1"
MAX_TABLES = 16  # Beyond that, the one that has been idle longest is closed.
MAX_TICKS = 1000  # In one request.
GONE = "That game is no longer open."
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
NewTable = Callable[[tuple[str | None, str], int, int], Any]  # play.py's Table, from players, a seat and a search.


def _refuse_other_sites() -> None:
    """Flask checks the host's name, which stops a site that points its own at this machine."""
    request = flask.request
    is_link = request.path == "/" and request.headers.get("Sec-Fetch-Dest") == "document"
    is_own = request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin") or is_link
    if not is_own or request.origin not in (None, request.host_url.rstrip("/")):
        flask.abort(403, "Requests from other sites are refused.")


def _field(name: str, kind: type, default: Any = None) -> Any:
    body = flask.request.get_json()  # It refuses any other type of content, which is all that a foreign form can send.
    value = body.get(name, default) if isinstance(body, dict) else None
    require(type(value) is kind, f"The request needs {name}, as a {kind.__name__}.")
    return value


def make_app(lineup: Lineup, new_table: NewTable) -> flask.Flask:
    app, game = flask.Flask(__name__, static_folder="page", static_url_path="/page"), lineup.game
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=10_000)
    app.before_request(_refuse_other_sites)
    tables: dict[str, Any] = {}
    lock = threading.Lock()  # Games share their engines.

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Any:
        return {"error": error.description}, error.code

    @app.errorhandler(UserError)
    def explain(error: UserError) -> Any:
        return {"error": str(error)}, 400

    @app.get("/")
    def page() -> Any:
        return app.send_static_file("index.html")

    @app.get("/lineup")
    def offer() -> Any:
        return {
            "game": game.name,
            "controls": game.controls if lineup.can_play else None,
            "goal": game.goal,
            "can_copy": not game.why_no_search,
            "search": lineup.search,
            "ticks_a_second": game.frames_per_second * game.ticks_per_frame,
            "seats": game.seating.names,
            "colours": game.seat_colours,
            "series": lineup.series,
            "bots": lineup.bots,
            "first_match": lineup.first_match,
        }

    @app.post("/tables")
    def start() -> Any:
        players, seat, key = _field("players", list), _field("seat", int, 0), secrets.token_hex(8)
        known = [*lineup.checkpoints, *lineup.bots]
        is_match = len(players) == 2 and players[0] in [*known, *[None] * lineup.can_play] and players[1] in known
        require(is_match and seat in range(game.seating.count), "Choose two of the players on offer, and a seat.")
        with lock:
            earlier = (after := _field("after", str, "")) and (tables.get(after) or flask.abort(404, GONE))
            table = tables[key] = new_table((players[0], players[1]), seat, _field("search", int, 0))
            if earlier:
                table.follow_on(tables.pop(after))
            if len(tables) > MAX_TABLES:
                tables.pop(next(iter(tables))).batch.close()
            return {"key": key, **table.show()}

    @app.route("/tables/<key>", methods=["GET", "POST"])
    def play(key: str) -> Any:
        with lock:
            table = tables[key] = tables.pop(key, None) or flask.abort(404, GONE)
            if flask.request.method == "POST" and _field("turn", int) == table.turn:
                if (ticks := _field("ticks", int, 0)) > 0:
                    table.run(min(ticks, MAX_TICKS), _field("keys", list, []))
                elif _field("take_back", bool, False):
                    table.take_back()
                else:
                    table.move(_field("action", int))
                table.turn += 1
            return {"key": key, **table.show()}

    return app


def serve(lineup: Lineup, new_table: NewTable, port: int) -> None:
    """Until Ctrl-C."""
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UserError(f"Port {port} cannot be used ({reason}). Give another --port, or 0 for any.") from None
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with listener:
        port = listener.getsockname()[1]
        server = make_server(HOST, port, make_app(lineup, new_table), threaded=True, fd=listener.fileno())
        print(f"Open http://{HOST}:{port}/ in your browser. Ctrl-C stops the server.", flush=True)
        server.serve_forever()
