"""Times PyTorch's training step (forward, backward, clip, fused AdamW) and prints the median in seconds.

PyTorch gets its best case: the whole batch at once, already in memory, channels last.
"""

import argparse
import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import models


def workload(name: str) -> tuple[nn.Module, Tensor, Tensor]:
    if name == "char":
        tokens, targets = torch.randint(65, (2, 12, 64))
        return models.GPT(65, 64, 4, 4, 128, bias=False), tokens, targets
    model = models.CNN((1, 28, 28), 10, [32, 64, 128]).to(memory_format=torch.channels_last)
    images = torch.randn(128, 1, 28, 28).to(memory_format=torch.channels_last)
    return model, images, torch.randint(10, (128,))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=("char", "cnn"))
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--warmup", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    model, x, y = workload(args.workload)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    forward = torch.compile(model) if args.compile else model

    def step() -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = F.cross_entropy(forward(x).flatten(0, -2), y.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        loss.item()
        return time.perf_counter() - start

    print(statistics.median([step() for _ in range(args.warmup + args.steps)][args.warmup :]))


if __name__ == "__main__":
    main()
