"""The peers of main.rs, which runs this: samplers in PyTorch operations, and index_select.

It writes the graph to the folder that it is given, and prints its rates as JSON.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

SCALE, FANOUT, BATCH = 22, (15, 10, 5), 1024
NODES, EDGES = 1 << SCALE, 32 << SCALE
CARD = torch.device("cuda")
torch.manual_seed(0)


def rmat() -> torch.Tensor:
    """Sources and targets, with the chances 0.57, 0.19, 0.19 and 0.05, and nodes in a random order."""
    ends = torch.zeros(2, EDGES, dtype=torch.int64, device=CARD)
    for _ in range(SCALE):
        limits = torch.tensor([0.57, 0.76, 0.95], device=CARD)
        quadrant = torch.bucketize(torch.rand(EDGES, device=CARD), limits)
        ends = 2 * ends + torch.stack([quadrant // 2, quadrant % 2])
    return torch.randperm(NODES, device=CARD)[ends]


def power_law() -> torch.Tensor:
    """Each end is at the square of a uniform number, so degrees go from about 16 to 65,000."""
    ends = (torch.rand(2, EDGES, dtype=torch.float64, device=CARD) ** 2 * NODES).long()
    return torch.randperm(NODES, device=CARD)[ends]


class Sampler:
    """Draws with replacement, which is the cheaper way. It makes n_id, edge_index and e_id."""

    def __init__(self, ends: torch.Tensor) -> None:
        self.ids = ends[1].argsort()
        self.sources, self.degrees = ends[0][self.ids], ends[1].bincount(None, NODES)
        self.starts = self.degrees.cumsum(0) - self.degrees
        self.numbers = torch.full((NODES * 32,), -1, device=CARD)
        self.counting = torch.arange(NODES * 32, device=CARD)

    def sample(self, seeds: torch.Tensor) -> int:
        """Takes a batch in each row, and numbers their nodes through a table of all pairs of a batch and a node."""
        frontier = (seeds + NODES * self.counting[: len(seeds), None]).flatten()
        self.numbers[frontier] = self.counting[: len(frontier)]
        nodes, pairs, ids, count = [frontier], [], [], len(frontier)
        for fanout in FANOUT:
            frontier = frontier[self.degrees[frontier & (NODES - 1)] > 0][:, None]
            rows = frontier & (NODES - 1)
            steps = (
                torch.rand(len(rows), fanout, device=CARD) * self.degrees[rows]
            ).long()
            edges = self.starts[rows] + steps
            sources = (self.sources[edges] + (frontier - rows)).flatten()
            targets = self.numbers[frontier].expand(-1, fanout).flatten()
            frontier = sources[self.numbers[sources] < 0].unique()
            self.numbers[frontier] = self.counting[count : count + len(frontier)]
            count += len(frontier)
            nodes.append(frontier)
            pairs.append(torch.stack([self.numbers[sources], targets]))
            ids.append(self.ids[edges].flatten())
        n_id, edge_index, e_id = torch.cat(nodes), torch.cat(pairs, 1), torch.cat(ids)
        self.numbers[n_id] = -1
        assert edge_index.shape == (2, len(e_id))
        return len(e_id)


def rate(work: Callable[[], int]) -> float:
    """The median of what the work counts, a second. The first round warms up."""
    rates = []
    for _ in range(6):
        torch.cuda.synchronize()
        began = time.perf_counter()
        count = work()
        torch.cuda.synchronize()
        rates.append(count / (time.perf_counter() - began))
    return statistics.median(rates[1:])


def main() -> None:
    """Many batches at once are left mixed together, which spares the peer some work."""
    seeds, report = torch.randperm(NODES, device=CARD)[: 128 * BATCH], {}

    def epoch(sampler: Sampler, batches: int) -> int:
        return sum(map(sampler.sample, seeds.view(-1, batches, BATCH)))

    def gathers(x: torch.Tensor, rows: torch.Tensor) -> int:
        return sum(len(x.index_select(0, rows)) for _ in range(20))

    for name, generate in (("power law", power_law), ("R-MAT", rmat)):
        ends = generate()
        np.save(f"{sys.argv[1]}/{name}.npy", ends.int().cpu().numpy())
        sampler = Sampler(ends)
        for count in (1, 8, 32):
            report[f"{name} {count}"] = rate(partial(epoch, sampler, count))
    for width in (100, 128, 602):
        x = torch.rand(NODES, width, device=CARD)
        rows = torch.randint(NODES, (1 << 20,), device=CARD)
        report[f"width {width}"] = rate(partial(gathers, x, rows))
    print(json.dumps(report | {"version": torch.__version__}))


if __name__ == "__main__":
    main()
