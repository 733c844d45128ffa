"""Runs under torchrun for test_ranks.py, and writes down what each rank saw. One start serves several tests."""

import pickle
import shlex
import signal
import time
from pathlib import Path

import torch

import ppo_league
import ppo_selfplay
from cleanleague.cli.trainer import parse_args
from cleanleague.games import load_game
from cleanleague.networks import new_network
from cleanleague.training import ranks
from cleanleague.training.learner import Learner
from cleanleague.util.errors import UserError

QUIET = "--max-eval-workers 0 --no-cuda"
played = []


def train(script, flags):
    played.clear()
    run = script.main(parse_args(script.Args, None, shlex.split(f"{QUIET} {flags}")))
    pool = {name: run.league.roster.members[name].network.state_dict() for name in run.league.pool()}
    return {"state": run.league.state() | {"pool": pool}, "played": list(played)}


def gradient_of(rows):
    torch.manual_seed(0)
    network = new_network(load_game("slimevolley"), "mlp", (8,))
    logprobs, values, advantages = torch.randn(3, 64) * 0.2 + torch.tensor([[-1.8], [0], [0]])
    columns = (torch.randn(64, 12), torch.ones(64, 6), torch.randint(6, (64,)), logprobs, values)
    # The two halves differ in mean, so scaling each by itself would show.
    columns += (advantages + torch.arange(64) / 20, torch.zeros(64, 0), torch.zeros(64))
    batch = ppo_league.Batch(*(column[rows] for column in columns))
    ppo_league.ppo_loss(ppo_league.Args(), network, batch)[0].backward()
    ranks.average_gradients(network.parameters())
    return torch.cat([weight.grad.flatten() for weight in network.parameters()])


def error_of(script, flags):
    try:
        train(script, flags)
    except (UserError, SystemExit) as error:
        return error


def main():
    finish_games, choose_opponent = Learner.finish_games, ppo_selfplay.choose_opponent

    def note_games(learner, results):
        played.extend(episodes := finish_games(learner, results))
        return episodes

    Learner.finish_games = note_games
    ranks.join()
    seen = {"gradient": gradient_of(slice(32 * ranks.rank(), 32 * ranks.rank() + 32))}
    small = "--env-id tictactoe --num-bot-envs 2 --num-selfplay-envs 8 --num-steps 8 --num-minibatches 4"
    league = "--phase-steps 100 --max-pool-size 6 --league-reset-probability 0.5"
    seen["league"] = train(ppo_league, f"{small} {league} --total-timesteps 8000 --track")
    seen["resumed"] = train(ppo_league, "--resume alone --total-timesteps 4000")
    flags = "--recurrent --update-epochs 6 --snapshot-steps 500 --latest-fraction 0.5"
    seen["by the clock"] = train(ppo_selfplay, f"{small} {flags} --max-minutes 0.03 --run-dir clock")

    def signal_rank_1(args, league, learner):
        if ranks.rank() == 1 and league.global_step > 500:
            signal.raise_signal(signal.SIGTERM)
        return choose_opponent(args, league, learner)

    ppo_selfplay.choose_opponent = signal_rank_1
    seen["signal"] = error_of(ppo_selfplay, f"{small} --run-dir signal")
    ppo_selfplay.choose_opponent = choose_opponent

    collect_rollout = ppo_selfplay.collect_rollout
    for name, stuck_ranks in (("one stuck", [1]), ("both stuck", [0, 1])):

        def never_complete(args, run, learner, stuck_ranks=stuck_ranks):
            while run.league.global_step and ranks.rank() in stuck_ranks:
                run.stop_if_asked()
                time.sleep(0.01)
            collect_rollout(args, run, learner)

        ppo_selfplay.collect_rollout = never_complete
        seen[name] = train(ppo_selfplay, f"{small} --max-minutes 0.02 --run-dir '{name}'")
    ppo_selfplay.collect_rollout = collect_rollout
    ranks.average_gradients = lambda parameters: None
    for attempt in ("drift", "restart after drift"):
        seen[attempt] = error_of(ppo_selfplay, f"{small} --total-timesteps 1 --run-dir drift")
        ranks.gather(None)
    Path(f"rank{ranks.rank()}.pickle").write_bytes(pickle.dumps(seen))


if __name__ == "__main__":
    main()
