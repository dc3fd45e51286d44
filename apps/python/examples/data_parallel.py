"""Trains one GraphSAGE on several ranks, none of which holds the whole graph.

    mpirun -n 2 python data_parallel.py

Wakeline samples across the ranks, and PyTorch's DistributedDataParallel averages the
gradients. On several machines, set MASTER_ADDR to the name of rank 0's.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from mpi4py import MPI
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from wakeline.loader import NeighborLoader

BATCH_SIZE = 128
CLASSES = 8
comm = MPI.COMM_WORLD


def own_share(nodes: int) -> Data:
    """This rank's nodes and the edges into them, which come from any rank's nodes.

    A node's features hardly tell its class, but its neighbors have the same class.
    """
    ids = torch.arange(
        nodes * comm.rank // comm.size, nodes * (comm.rank + 1) // comm.size
    )
    labels = ids % CLASSES
    targets = ids.repeat(10)
    sources = (
        torch.randint_like(targets, nodes // CLASSES) * CLASSES + targets % CLASSES
    )
    x = F.one_hot(labels, CLASSES) + torch.randn(len(ids), CLASSES)
    return Data(x=x, y=labels, edge_index=torch.stack([sources, targets]))


def join_pytorch(device: torch.device) -> None:
    """Starts PyTorch's own process group. NCCL needs a card for each rank."""
    host = os.environ.get("MASTER_ADDR", "127.0.0.1")
    if comm.rank == 0:
        store = dist.TCPStore(host, 0, comm.size, True, wait_for_workers=False)
        comm.bcast(store.port)
    else:
        store = dist.TCPStore(host, comm.bcast(None), comm.size)
    places = comm.allgather((MPI.Get_processor_name(), device.index))
    backend = (
        "nccl" if device.type == "cuda" and len(set(places)) == comm.size else "gloo"
    )
    dist.init_process_group(backend, store=store, rank=comm.rank, world_size=comm.size)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--nodes", type=int, default=100_000)
    torch.manual_seed(comm.rank)
    loader = NeighborLoader(
        own_share(parser.parse_args().nodes),
        num_neighbors=[10, 5],
        batch_size=BATCH_SIZE,
        shuffle=True,
        device="cuda" if torch.cuda.is_available() else "cpu",
        comm=comm,
    )
    if loader.device.type == "cuda":
        torch.cuda.set_device(loader.device)
    join_pytorch(loader.device)
    model = torch.nn.parallel.DistributedDataParallel(
        GraphSAGE(CLASSES, 64, 2, CLASSES).to(loader.device)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    for epoch in range(3):
        right = torch.zeros((), device=loader.device)
        for batch in loader:
            optimizer.zero_grad()
            out = model(batch.x, batch.edge_index)[: batch.batch_size]
            labels = batch.y[: batch.batch_size]
            # A rank's last batch may be empty, and the mean of no losses is NaN.
            loss = F.cross_entropy(out, labels, reduction="sum") / BATCH_SIZE
            torch.autograd.backward(loss)
            optimizer.step()
            right += (out.argmax(1) == labels).sum()
        accuracy = comm.allreduce(right.item()) / comm.allreduce(len(loader.dataset))
        if comm.rank == 0:
            print(f"epoch {epoch}: accuracy {accuracy:.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
