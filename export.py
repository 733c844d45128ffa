"""Write a checkpoint as an ONNX graph that runs without cleanleague or torch, and check it under onnxruntime."""

import contextlib
import importlib.util
import io
import json
import logging
import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tyro.conf import Positional

from cleanleague.cli import parse_args, run_script
from cleanleague.games import GAMES
from cleanleague.games.interface import Game, Seat
from cleanleague.networks.flat import FlatNetwork
from cleanleague.networks.graph import Graph
from cleanleague.storage.best import checkpoint_for
from cleanleague.storage.checkpoints import Checkpoint, check_playable, load_checkpoint
from cleanleague.storage.outlines import game_of
from cleanleague.util.errors import UserError, printable, require, unknown_name, warn
from cleanleague.util.files import write_atomically
from cleanleague.util.user_code import importable_name
from cleanleague.util.version import VERSION

FORMAT_VERSION, OPSET = 1, 18
CHECKED_ROWS, TOLERANCE = 256, 1e-3
Arrays = dict[str, np.ndarray]


@dataclass
class Args:
    model: Positional[Path]
    """a checkpoint, a run's folder for the checkpoint that its rating chose, or hf://owner/repo/file"""
    output: Path | None = None
    """the file to write; a checkpoint with roles gets one for each role (None: the model's name, with .onnx)"""
    seat: str | None = None
    """write one graph, which plays this seat (None: all seats; a network that is told its seat has an input for it)"""
    agent: str | None = None
    """your own network, as module:Class"""


def graphs_to_write(args: Args, checkpoint: Checkpoint, game: Game, output: Path) -> dict[Path, Graph]:
    networks, graphs = check_playable(checkpoint, args.model, game).by_role, {}
    if args.seat is not None and args.seat not in game.seating.names:
        raise unknown_name("seat", args.seat, game.seating.names)
    for role, network in zip(game.by_role, networks, strict=True):
        if not isinstance(network, FlatNetwork):
            raise UserError(
                f"{checkpoint.agent} cannot be exported: it lists the units and their facts in compiled code outside "
                "torch, and its actions are not flat. Run it with cleanleague.load_policy."
            )
        seats, scale = role.seating.names, checkpoint.reward_scale
        if args.seat in seats:
            graphs[output] = Graph(role, network, scale, seats.index(args.seat))
        elif args.seat is None:
            name = "." + re.sub(r"\W", "_", seats[0]) if game.roles else ""
            graphs[output.with_stem(output.stem + name)] = Graph(role, network, scale)
    require(args.seat or len(graphs) == len(networks), "Two roles would get one file name. Export each with --seat.")
    return graphs


def example_observations(graph: Graph, rng: np.random.Generator) -> np.ndarray:
    """From random play in our compiled games. Any other game's are drawn around what the network has seen."""
    game, adapter = graph.game, graph.network.game_adapter
    rows: list[np.ndarray] = []
    if game.name not in GAMES or game.has_server:
        centre, scale = (adapter.centre.numpy(), adapter.scale.numpy()) if adapter else (0, game.observation_unit)
        shape = (CHECKED_ROWS, *game.observation_space.shape)
        is_scaled = adapter and adapter.normalise  # Otherwise the network may look whole numbers up.
        return centre + scale * rng.normal(size=shape) if is_scaled else rng.integers(2, size=shape) * scale
    with contextlib.closing(game.make_batch(1)) as batch:
        while len(rows) < CHECKED_ROWS:
            batch.start(0, (Seat(),) * game.seating.count, len(rows))
            while not (ready := batch.recv()).finished:
                rows += list(ready.obs.copy())
                batch.send(np.array([game.action_layout.random(mask, rng) for mask in ready.mask]))
    return rng.permutation(rows)[:CHECKED_ROWS]


def example_inputs(graph: Graph) -> Arrays:
    rng, game = np.random.default_rng(0), graph.game
    inputs = {
        "obs": example_observations(graph, rng).reshape(-1, *game.original_shape).astype(np.float32),
        "mask": rng.random((CHECKED_ROWS, game.action_layout.num_flags)) < 0.7,
        "seat": rng.integers(game.seating.count, size=CHECKED_ROWS),
        "memory": rng.uniform(-1, 1, (CHECKED_ROWS, graph.network.memory_size)).astype(np.float32),
    }
    return {name: inputs[name] for name in graph.input_names}


def to_onnx(graph: Graph, inputs: Arrays, checkpoint: Checkpoint) -> bytes:
    examples = tuple(torch.from_numpy(array[:3]) for array in inputs.values())
    batch_axes = (tuple({0: torch.export.Dim("batch")} for _ in examples),)
    names: dict[str, Any] = {"input_names": graph.input_names, "output_names": graph.output_names}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:  # The exporter prints pages about its own workings.
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                graph, examples, dynamo=True, dynamic_shapes=batch_axes, opset_version=OPSET, verbose=False, **names
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise UserError(
            f"{checkpoint.agent} cannot be exported ({reason}). Its forward() must use only torch's operations, "
            "never branch on a tensor's values, and take the batch's size from shape[0] and not len()."
        ) from None
    assert program
    model, layout, seats = program.model_proto, graph.game.action_layout, graph.game.seating.names
    for node in model.graph.node:  # Its notes hold the paths of this machine's source files.
        del node.metadata_props[:]
    described = {
        name: getattr(checkpoint, name) for name in ("game", "agent", "action_repeat", "greedy", "global_step")
    }
    described |= {"format_version": FORMAT_VERSION, "cleanleague": VERSION, "part_sizes": layout.sizes}
    described |= {"seats": seats if graph.seat is None else [seats[graph.seat]], **graph.game.coding}
    for key, value in described.items():
        model.metadata_props.add(key=key, value=value if isinstance(value, str) else json.dumps(value))
    return bytes(model.SerializeToString())


@torch.no_grad()
def expected_outputs(graph: Graph, inputs: Arrays, checkpoint: Checkpoint) -> Arrays:
    """By the calls through which the checkpoint plays, and not by the graph's."""
    network, game, layout = graph.network, graph.game, graph.game.action_layout
    rows = (inputs["obs"].reshape(-1, *game.observation_space.shape) / game.observation_unit).astype(np.float32)
    rows = network.game_adapter.with_seats(rows, inputs.get("seat", graph.seat)) if network.game_adapter else rows
    mask = torch.ones(len(rows), layout.num_logits)
    mask[:, : layout.num_flags] = torch.from_numpy(inputs.get("mask", np.zeros((len(rows), 0))))
    read, memory = network.recall(
        network.with_moves(torch.from_numpy(rows), mask), torch.from_numpy(inputs.get("memory", rows))
    )
    expected = {"value": network.value_in_game_units(read) / (checkpoint.reward_scale or 1.0), "next_memory": memory}
    if layout.num_continuous:
        expected["mode"] = network.act(read, mask, greedy=True)[0][:, len(layout.sizes) :]
    else:
        expected["probabilities"] = network.action_log_probs(read, mask).exp()
    return {name: expected[name].numpy() for name in graph.output_names if name in expected}


def check(model: bytes, inputs: Arrays, expected: Arrays) -> float:
    """Returns the largest difference, with many rows and with one."""
    import onnxruntime

    settings, largest = onnxruntime.SessionOptions(), 0.0
    settings.log_severity_level = 4
    for count in (CHECKED_ROWS, 1):
        try:
            session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
            outputs = session.run(list(expected), {name: array[:count] for name, array in inputs.items()})
        except Exception as error:  # Its errors share no other base.
            raise UserError(f"onnxruntime cannot run the graph, so nothing was written: {error}") from None
        for (name, wanted), found in zip(expected.items(), outputs, strict=True):
            difference = float(np.abs(found - wanted[:count]).max() / max(1, np.abs(wanted).max()))
            require(
                difference <= TOLERANCE,
                f"The graph's {name} differs from the checkpoint's by {difference:.2g}, so nothing was written. "
                "Take out of the network whatever is random, or is computed outside torch.",
            )
            largest = max(largest, difference)
    return largest


def main(args: Args) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it as it is imported, which the exporter may do too.
    has_extra = all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime")))
    require(has_extra, "Exporting needs ONNX. Run: pip install -e '.[onnx]'")
    args.model = checkpoint_for(args.model.expanduser())
    output = (args.output or Path(f"{args.model.stem}.onnx")).expanduser()
    require(output.suffix.lower() == ".onnx", f"--output is {output}. Give a file name that ends in .onnx.")
    checkpoint = load_checkpoint(args.model, args.agent and importable_name(args.agent))
    done = []
    for path, graph in graphs_to_write(args, checkpoint, game_of(checkpoint, args.model), output).items():
        inputs = example_inputs(graph)
        expected, model = expected_outputs(graph, inputs, checkpoint), to_onnx(graph, inputs, checkpoint)
        done.append((path, graph, model, check(model, inputs, expected)))
    if not checkpoint.reward_scale:
        warn("This checkpoint does not record its --reward-scale, so the file has no output `value`.")
    for path, graph, model, difference in done:
        write_atomically(path, model)
        print(f"{printable(str(path))}: {', '.join(graph.input_names)} -> {', '.join(graph.output_names)}")
        print(f"  Under onnxruntime it is within {difference:.0e} of the checkpoint, on {CHECKED_ROWS} observations.")
    print(
        f"Done. Hold each action for {checkpoint.action_repeat} of the game's steps."
        if checkpoint.action_repeat > 1
        else "Done."
    )


if __name__ == "__main__":
    run_script(lambda: main(parse_args(Args, __doc__)))
