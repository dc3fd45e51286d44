"""Each rank of test_ranks.py runs this, with a device and a folder that all ranks see."""

import sys
from pathlib import Path

import cora
import numpy as np
import pytest
import torch
import wakeline
from graphs import comparable, plain
from mpi4py import MPI
from scipy.sparse.linalg import spsolve
from support import blobs, poisson
from torch_geometric.data import Data

comm = MPI.COMM_WORLD
device, folder = sys.argv[1], Path(sys.argv[2])
on_ranks = {"comm": comm, "device": device}


def share(count):
    """Uneven runs. Of three ranks, the middle one gets nothing."""
    bounds = [0, *[count // 3] * (comm.size - 1), count]
    return slice(bounds[comm.rank], bounds[comm.rank + 1])


def share_of(data):
    nodes, edges = share(data.num_nodes), share(data.num_edges)
    own = Data(edge_index=data.edge_index[:, edges], title=data.get("title"))
    for name, value in data:
        if name != "edge_index" and torch.is_tensor(value):
            own[name] = value[edges if name.startswith("edge") else nodes]
    return own


def solves():
    A = poisson(30)
    b = np.sin(np.arange(900))
    result = wakeline.solve(A[share(900)], b[share(900)], **on_ranks)
    assert np.allclose(result.x, spsolve(A.tocsc(), b)[share(900)], atol=1e-5)


def fits():
    rows, _ = blobs(3000, 6, 5)
    alone = wakeline.KMeans(5, random_state=1, device=device).fit(rows)
    kmeans = wakeline.KMeans(5, random_state=1, device=device)
    kmeans.fit(rows[share(3000)], comm=comm)
    assert np.array_equal(kmeans.labels_, alone.labels_[share(3000)])
    assert kmeans.inertia_ == pytest.approx(alone.inertia_)

    if comm.rank == 0:
        np.save(folder / "rows.npy", rows)
    comm.barrier()
    labels = kmeans.fit_predict(folder / "rows.npy", comm=comm)
    assert np.array_equal(np.concatenate(comm.allgather(labels)), alone.labels_)
    distances = kmeans.fit_transform(folder / "rows.npy", comm=comm)
    assert np.array_equal(distances.argmin(1), labels)

    np.save(folder / f"own-{comm.rank}.npy", rows)
    with pytest.raises(ValueError, match="different files"):
        kmeans.fit(folder / f"own-{comm.rank}.npy", comm=comm)


def samples():
    data = plain(50, 200)
    own = share_of(data)
    labels = torch.arange(200.0)
    cases = [
        (wakeline.NeighborLoader, lambda data, _: {"input_nodes": data.train_mask}),
        (wakeline.NeighborLoader, lambda data, _: {"time_attr": "born"}),
        (
            wakeline.LinkNeighborLoader,
            lambda _, edges: {"edge_label": labels[edges], "neg_sampling": "binary"},
        ),
    ]
    for kind, seeds in cases:
        options = {"num_neighbors": [3, 2], "batch_size": 16, "shuffle": True}
        torch.manual_seed(7)
        expected = [
            comparable(batch)
            for batch in kind(data, **options, **seeds(data, slice(None)))
        ]
        # The first rank's seed counts.
        torch.manual_seed(7 + comm.rank)
        loader = kind(own, **options, **seeds(own, share(200)), **on_ranks)
        found = [comparable(batch) for batch in loader]
        wanted = expected[comm.rank :: comm.size]
        assert found[: len(wanted)] == wanted
        assert len(found) == len(loader) == -(-len(expected) // comm.size)
        assert all(extra["None"]["nodes"] == [] for extra in found[len(wanted) :])


def one_ranks_mistake_is_raised_on_all():
    is_last = comm.rank == comm.size - 1
    rows = np.ones(4) if is_last else np.ones((4, 2))
    with pytest.raises(ValueError, match="X must have two axes"):
        wakeline.KMeans(1, device=device).fit(rows, comm=comm)
    with pytest.raises(TypeError, match="A must be a sparse matrix"):
        wakeline.Solver(rows if is_last else poisson(2), **on_ranks)
    with pytest.raises(ValueError, match="init must be one of"):
        wakeline.KMeans(1, init="best" if is_last else "auto").fit([[1]], comm=comm)
    with pytest.raises(ValueError, match="all ranks gave the same edges"):
        wakeline.NeighborLoader(plain(), [1], **on_ranks)
    data = share_of(plain())
    with pytest.raises(ValueError, match="'some' is not a valid"):
        negatives = "some" if is_last else "binary"
        wakeline.LinkNeighborLoader(data, [1], neg_sampling=negatives, **on_ranks)
    with pytest.raises(ValueError, match="the id 99"):
        wakeline.NeighborLoader(data, [1], [99] if is_last else [], **on_ranks)
    data.x = data.x.int() if is_last else data.x
    with pytest.raises(ValueError, match="different rows of x"):
        iter(wakeline.NeighborLoader(data, [1], **on_ranks))


def a_communicator_can_be_freed():
    half = comm.Split(comm.rank % 2)
    kmeans = wakeline.KMeans(1, device=device).fit([[float(comm.rank)]], comm=half)
    assert kmeans.cluster_centers_[0, 0] == np.mean(range(comm.rank % 2, comm.size, 2))
    solver = wakeline.Solver(
        poisson(2)[: 4 * (half.rank == 0)], comm=half, device=device
    )
    half.Free()
    with pytest.raises(RuntimeError, match="the communicator has been freed"):
        solver.solve(np.ones(4))
    # This one stays open until the end, beside the world's.
    wakeline.KMeans(1, device=device).fit([[1.0]], comm=comm.Dup())


def a_rank_with_as_many_edges_as_nodes_follows_the_others():
    edges = 3 if comm.rank == 0 else 4
    own = Data(edge_index=torch.zeros(2, edges, dtype=torch.long), num_nodes=3)
    own.w = torch.full((edges,), comm.rank)
    # Only the first rank's rows fit.
    loader = wakeline.NeighborLoader(own, [-1], [0], feature_memory=24, **on_ranks)
    for batch in loader:
        assert (
            torch.equal(batch.w, (batch.e_id + 1) // 4)
            and len(batch.w) == 4 * comm.size - 1
        )


def trains():
    def combine(gradient):
        gradient.copy_(comm.allreduce(gradient.cpu()))

    data = cora.load().to(device)
    own = share_of(data)
    loader = cora.loader_of(wakeline.NeighborLoader, own, 256 // comm.size, **on_ranks)
    runs = [cora.accuracy(data, loader, seed, combine) for seed in range(3)]
    if comm.rank == 0:
        (folder / "accuracy").write_text(str(sum(runs) / 3))


for step in (
    solves,
    fits,
    samples,
    one_ranks_mistake_is_raised_on_all,
    a_communicator_can_be_freed,
    a_rank_with_as_many_edges_as_nodes_follows_the_others,
):
    step()
if comm.size == 2 and cora.FOLDER.exists():
    trains()
# The exit must not wait for an epoch that is left open.
epoch = iter(wakeline.NeighborLoader(share_of(plain(3000, 9000)), [2], **on_ranks))
next(epoch)
(folder / f"done-{comm.rank}").touch()
if comm.size == 3:
    MPI.Finalize()
