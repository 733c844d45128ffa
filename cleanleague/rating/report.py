"""The HTML report: one file that opens offline."""

import datetime
import importlib.resources
from collections.abc import Sequence

import jinja2
from matplotlib.colors import to_hex
from matplotlib.ticker import MaxNLocator

from cleanleague.rating import plots
from cleanleague.rating.crossplay import CrossPlay, wilson_score
from cleanleague.rating.leaderboard import LeaderboardRow
from cleanleague.rating.tournament import Tournament
from cleanleague.util.version import VERSION

MAX_TABLE_PLAYERS = 40
TOP_ROWS = 20


def render_report(tournament: Tournament, leaderboard: Sequence[LeaderboardRow], cross_play: CrossPlay | None) -> str:
    ranked = [row.name for row in leaderboard]
    chosen = set(cross_play.players if cross_play else ranked)
    in_table = [name for name in ranked if name in chosen] if len(chosen) <= MAX_TABLE_PLAYERS else []
    low = min(row.mu - 2 * row.sigma for row in leaderboard) - 1
    high = max(row.mu + 2 * row.sigma for row in leaderboard) + 1

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = importlib.resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=tournament.title,
        date=datetime.date.today().isoformat(),
        version=VERSION,
        leaderboard=leaderboard,
        rank={name: rank for rank, name in enumerate(ranked, start=1)},
        top_rows=TOP_ROWS if len(ranked) > 1.5 * TOP_ROWS else len(ranked),
        num_games=sum(row.games for row in leaderboard) // 2,
        bots=set(tournament.bots),
        caveat=tournament.caveat,
        game_by_game=bool(tournament.given_ratings),
        conditions=tournament.game.conditions if tournament.game and tournament.game.has_options else None,
        anchors=tournament.anchors,
        position=lambda value: round(100 * (value - low) / (high - low), 2),
        ticks=[tick for tick in MaxNLocator(6).tick_values(low, high) if low < tick < high],
        curves=plots.rating_curves(leaderboard, tournament.entrants),
        in_table=in_table,
        record=tournament.tally.record,
        score=wilson_score,
        colour=lambda value: to_hex(plots.SCORE_COLOURS(float(value))),
        payoff_image=None if in_table else plots.payoff_image(ranked, tournament.tally, tournament.bots),
        cross_play=cross_play,
        exploits=tournament.exploits(),
    )
