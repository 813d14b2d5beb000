"""Times a training step of lockstep and of PyTorch, in turns on the same cores, with their peak memory.

Run it with a Python that has PyTorch. lockstep runs its real loop, with data loading and logging, at its
default micro-batch. Each figure is the median over the rounds of a round's median step.
"""

import argparse
import json
import os
import random
import statistics
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WARMUP = 10
COMMON = ["--lr", "1e-5", "--clip", "1", "--val-split", "0"]
RECIPES = {
    "char": ["--model", "gpt", "--bias", "false", "--batch", "12"],
    "cnn": ["--model", "cnn", "--batch", "128"],
}


class Result(NamedTuple):
    seconds: float
    peak_bytes: float


def write_data(workload: str, folder: Path) -> Path:
    """Random data of the sizes of Tiny Shakespeare and of Fashion-MNIST's training set."""
    noise, path = random.Random(0), folder / workload
    if workload == "char":
        path.write_text("".join(noise.choices([chr(48 + i) for i in range(64)], k=1_115_393)) + "\n")
        return path
    count = 60_000
    path.mkdir()
    with (path / "train-images-idx3-ubyte").open("wb") as images:
        images.write(struct.pack(">4I", 0x803, count, 28, 28))
        images.writelines(noise.randbytes(28 * 28) for _ in range(count))
    labels = bytes(noise.choices(range(10), k=count))
    (path / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)
    return path


def run(command: list[str]) -> tuple[str, float]:
    """A command's output and peak memory. GNU time measures it: a child of Python starts at Python's peak."""
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout, 1024 * float(done.stderr.split()[-1])


def time_lockstep(args: argparse.Namespace, workload: str, data: Path) -> Result:
    with tempfile.TemporaryDirectory() as out:
        where = ["--data", str(data), "--out", out, "--threads", str(args.threads), "--device", "cpu"]
        _, peak = run(
            [args.lockstep, "train", *where, "--steps", str(WARMUP + args.steps), *COMMON, *RECIPES[workload]]
        )
        ends = [json.loads(line)["seconds"] for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    return Result(statistics.median(b - a for a, b in pairwise(ends[WARMUP - 1 :])), peak)


def time_pytorch(args: argparse.Namespace, workload: str, *flags: str) -> Result:
    counts = ["--threads", str(args.threads), "--warmup", str(WARMUP), "--steps", str(args.steps)]
    output, peak = run([sys.executable, str(HERE / "peer.py"), workload, *counts, *flags])
    return Result(float(output), peak)


def compare(args: argparse.Namespace, workload: str, data: Path) -> None:
    trainers: dict[str, Callable[[], Result]] = {
        "lockstep": partial(time_lockstep, args, workload, data),
        "PyTorch eager": partial(time_pytorch, args, workload),
        "PyTorch compiled": partial(time_pytorch, args, workload, "--compile"),
    }
    rounds = [{name: trainer() for name, trainer in trainers.items()} for _ in range(args.rounds)]
    ours = statistics.median(r["lockstep"].seconds for r in rounds)
    for name in trainers:
        times = sorted(r[name].seconds for r in rounds)
        seconds, peak = statistics.median(times), statistics.median(r[name].peak_bytes for r in rounds)
        spread = f"{1000 * times[0]:.1f} to {1000 * times[-1]:.1f}"
        cells = [
            workload,
            name,
            f"{1000 * seconds:.1f}",
            spread,
            f"{seconds / ours:.2f}",
            f"{peak / 1e6:.0f}",
        ]
        print("|", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", default=str(HERE.parent / "build" / "lockstep"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: args.threads]
    os.sched_setaffinity(0, cores)
    print(f"PyTorch {version('torch')}, cores {cores}\n")
    print("| Workload | Trainer | ms per step | Range of the rounds | Times lockstep's | Peak MB |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for workload in RECIPES:
            compare(args, workload, write_data(workload, Path(folder)))


if __name__ == "__main__":
    main()
