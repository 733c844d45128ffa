"""The flag that Showdown adds to the scripts."""

from dataclasses import dataclass

from cleanleague.games.flag_fields import game_flag


@dataclass(kw_only=True)
class ShowdownFlags:
    showdown_server: str | None = game_flag(None, "server")
    """Showdown: a running server, as host:port or a ws:// address (None: start one on loopback)"""
