"""Which of the machine's cores and GPUs a run takes."""

import contextlib
import copy
import os

import torch

from cleanleague.games.interface import Game
from cleanleague.play.architectures import is_small_mlp
from cleanleague.training import ranks
from cleanleague.training.args import RunArgs
from cleanleague.training.blueprint import Blueprint
from cleanleague.util.cpu import usable_cores
from cleanleague.util.errors import is_out_of_memory, require, warn, without_warnings

GPU = "cuda"  # torch's name for the kind of device that `choose_device` looks for.
MOST_CPU_RANKS = 8  # For auto. Beyond that they mostly wait for each other, and a larger batch teaches little more.


def count_gpus() -> int:
    return int(torch.get_device_module(GPU).is_available() and torch.get_device_module(GPU).device_count())


def spares_gpu(args: RunArgs, blueprint: Blueprint) -> bool:
    """A small MLP's update takes less time in compiled code than its launches and waits would on a GPU."""
    return args.cuda is None and count_gpus() > 0 and all(map(is_small_mlp, blueprint.sample().by_role))


def _fault_of(gpu: torch.device) -> str:
    """torch calls a GPU available even if this build has no kernels for it, so one kernel is tried."""
    try:
        torch.ones(1, device=gpu).add(1).item()
    except Exception as error:  # Starting CUDA has several kinds of error.
        if is_out_of_memory(error):
            raise
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return ""


def choose_device(cuda: bool | None) -> torch.device:
    """Each rank takes a GPU of its own, or all take CPUs. With None, a run takes a GPU only if one works."""
    num_gpus = 0 if cuda is False else count_gpus()
    are_alike = len(set(ranks.gather(num_gpus > 0))) == 1
    require(are_alike, "Only some of the machines have a GPU. Leave the others out, or add --no-cuda.")
    if not (num_gpus or cuda):
        return torch.device("cpu")
    require(
        not num_gpus or ranks.count_here() <= num_gpus,
        f"This machine has {ranks.count_here()} ranks and {num_gpus} GPUs, and a rank needs its own. "
        "Lower --num-ranks or torchrun's --nproc-per-node, or add --no-cuda.",
    )
    device = torch.device(GPU, int(os.environ["LOCAL_RANK"])) if ranks.count() > 1 else torch.device(GPU)
    if fault := next(filter(None, ranks.gather(_fault_of(device))), None):
        cause = f"torch {torch.__version__} cannot use a GPU ({fault})"
        fix = "Install a build of torch that supports your GPU and its driver, or add --no-cuda."
        require(not cuda, f"This run has --cuda, but {cause}. {fix}")
        warn(f"{cause}, so training runs on the CPU. {fix}")
        return torch.device("cpu")
    if ranks.count() > 1:
        torch.get_device_module(GPU).set_device(device)
    # TF32 keeps three digits, too few for play and the update to agree on a probability. cuDNN takes it unasked.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    return device


def count_ranks(args: RunArgs, agent_class: type[torch.nn.Module] | None = None) -> int:
    """What --num-ranks asks for. `agent_class` is the script's `Agent`."""
    if args.num_ranks != "auto":
        return args.num_ranks
    game = args.training_game()
    if args.cuda is not False and count_gpus():
        with contextlib.redirect_stdout(None), without_warnings():  # Whoever trains will describe the network.
            if not spares_gpu(args, Blueprint(copy.copy(args), game, agent_class)):
                return count_gpus()
    return _cpu_ranks(args, game)


def _cpu_ranks(args: RunArgs, game: Game) -> int:
    """Every rank waits for the slowest, so beyond two, the rating processes get cores of their own."""
    cores, each = usable_cores(), args.num_threads + (args.num_workers or 0) + game.has_server
    return max(1, min(MOST_CPU_RANKS, max(min(cores, 2), cores - args.max_eval_workers) // each))


def check_ranks(args: RunArgs, agent_class: type[torch.nn.Module] | None) -> None:
    """Only a command line can be started again in other processes."""
    if not ranks.under_torchrun():
        require(
            count_ranks(args, agent_class) == 1,
            "--num-ranks starts the script again, so it works only on its command line. Set num_ranks to 1, "
            "or start this program with torchrun.",
        )
    elif args.was_given("num_ranks") and args.num_ranks not in ("auto", ranks.count()):
        warn(f"torchrun has started {ranks.count()} ranks, so --num-ranks {args.num_ranks} has no effect.")


def idle_hint(args: RunArgs, game: Game, device: torch.device, num_workers: int) -> str | None:
    """For a run that leaves most of the machine idle."""
    if ranks.under_torchrun() or args.was_given("num_ranks"):
        return None
    if device.type == GPU:
        used, there, better, what = 1, count_gpus(), count_gpus(), "GPUs"
    else:
        used = args.num_threads + num_workers + args.max_eval_workers + game.has_server
        there, better, what = usable_cores(), _cpu_ranks(args, game), "cores"
    if 2 * used >= there or better == 1:
        return None
    return f"This run uses {used} of the machine's {there} {what}. --num-ranks auto would train on {better} ranks."
