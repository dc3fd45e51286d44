"""An epoch of GraphSAGE from the Python loader, beside one on batches made beforehand.

    python sampling_pyg.py [NODES [SEEDS]]

It needs the package, PyG and a card. docs/performance.md has the results.
"""

import statistics
import sys
import time
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from wakeline.loader import NeighborLoader

NODES = int(sys.argv[1]) if len(sys.argv) > 1 else 4_000_000
SEEDS = int(sys.argv[2]) if len(sys.argv) > 2 else 102_400
DEGREE = 25
FEATURES = 128
CLASSES = 47


def now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


def epoch(model: Any, batches: Iterable[Any], trims: bool) -> float:
    optimizer = torch.optim.Adam(model.parameters())
    began = now()
    for batch in batches:
        optimizer.zero_grad()
        counts = {
            "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
            "num_sampled_edges_per_hop": batch.num_sampled_edges,
        }
        out = model(batch.x, batch.edge_index, **(counts if trims else {}))
        size = batch.batch_size
        torch.autograd.backward(F.cross_entropy(out[:size], batch.y[:size]))
        optimizer.step()
    return now() - began


def main() -> None:
    data = Data(
        x=torch.randn(NODES, FEATURES, device="cuda"),
        y=torch.randint(CLASSES, (NODES,), device="cuda"),
        edge_index=torch.randint(NODES, (2, DEGREE * NODES), device="cuda"),
    )
    seeds = torch.randperm(NODES)[:SEEDS]
    began = now()
    loader = NeighborLoader(data, [15, 10, 5], seeds, batch_size=1024, shuffle=True)
    print(
        f"{torch.cuda.get_device_name()}: the loader took {now() - began:.3f} s to make"
    )
    made = [batch.clone() for batch in loader]
    for batch in made[:3]:
        assert torch.equal(batch.x, data.x[batch.n_id])
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    began = now()
    nodes = sum(batch.num_nodes for batch in loader) // len(loader)
    each = (now() - began) / len(loader)
    print(
        f"{len(loader)} batches of {nodes} nodes, which alone take {1e3 * each:.3f} ms each"
    )

    print(
        "\n| Model | Made beforehand, s | From the loader, s | Its time |\n|---|--:|--:|--:|"
    )
    for trims, rounds in (False, 2), (True, 5):
        model = GraphSAGE(FEATURES, 256, 3, CLASSES).cuda()
        epoch(model, made[:5], trims)
        pairs = [
            (epoch(model, made, trims), epoch(model, loader, trims))
            for _ in range(rounds)
        ]
        before, ours = (statistics.median(own) for own in zip(*pairs, strict=True))
        name = "Each layer trimmed to its hops" if trims else "As written"
        print(f"| {name} | {before:.3f} | {ours:.3f} | {ours / before:.3f}× |")


if __name__ == "__main__":
    main()
