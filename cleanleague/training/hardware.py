"""Which of the machine's cores and GPUs a run takes."""

import torch

from cleanleague.games.interface import Game
from cleanleague.networks import Network, new_network
from cleanleague.play.architectures import is_small_mlp
from cleanleague.training import ranks
from cleanleague.training.args import RunArgs
from cleanleague.util.cpu import usable_cores
from cleanleague.util.errors import require, warn

MOST_CPU_RANKS = 8  # For auto. Beyond that they mostly wait for each other, and a larger batch teaches little more.


def may_use_gpu(args: RunArgs) -> bool:
    return args.cuda and torch.cuda.is_available()


def prefers_cpu(args: RunArgs, network: Network) -> bool:
    """A small MLP's update takes less time in compiled code than its launches and waits would on a GPU."""
    return not args.was_given("cuda") and all(map(is_small_mlp, network.by_role))


def count_ranks(args: RunArgs) -> int:
    """What --num-ranks asks for."""
    if args.num_ranks != "auto":
        return args.num_ranks
    game = args.training_game()
    if may_use_gpu(args):
        is_mlp = args.agent == "mlp" and not args.recurrent
        if not (is_mlp and prefers_cpu(args, new_network(game, args.agent, args.hidden_sizes, False))):
            return torch.cuda.device_count()
    return _cpu_ranks(args, game)


def _cpu_ranks(args: RunArgs, game: Game) -> int:
    """Every rank waits for the slowest, so beyond two, the rating processes get cores of their own."""
    cores, each = usable_cores(), args.num_threads + (args.num_workers or 0) + game.has_server
    return max(1, min(MOST_CPU_RANKS, max(min(cores, 2), cores - args.max_eval_workers) // each))


def check_ranks(args: RunArgs) -> None:
    """Only a command line can be started again in other processes."""
    if not ranks.under_torchrun():
        require(
            count_ranks(args) == 1,
            "--num-ranks starts the script again, so it works only on its command line. Set num_ranks to 1, "
            "or start this program with torchrun.",
        )
    elif args.was_given("num_ranks") and args.num_ranks not in ("auto", ranks.count()):
        warn(f"torchrun has started {ranks.count()} ranks, so --num-ranks {args.num_ranks} has no effect.")


def idle_hint(args: RunArgs, game: Game, device: torch.device, num_workers: int) -> str | None:
    """For a run that leaves most of the machine idle."""
    if ranks.under_torchrun() or args.was_given("num_ranks"):
        return None
    if device.type == "cuda":
        used, there, better, what = 1, torch.cuda.device_count(), torch.cuda.device_count(), "GPUs"
    else:
        used = args.num_threads + num_workers + args.max_eval_workers + game.has_server
        there, better, what = usable_cores(), _cpu_ranks(args, game), "cores"
    if 2 * used >= there or better == 1:
        return None
    return f"This run uses {used} of the machine's {there} {what}. --num-ranks auto would train on {better} ranks."
