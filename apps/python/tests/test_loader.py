"""The loaders, beside what PyG's own have yielded and beside the data itself."""

import copy
import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import wakeline
from graphs import FOLLOWS, RATES, comparable, exact_cases, plain, typed
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.sampler import NegativeSampling
from wakeline.loader import LinkNeighborLoader, NeighborLoader

PYG = json.loads((Path(__file__).parent / "data/pyg.json").read_text())


def check_rows(batch, data):
    batch = batch.cpu()
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.equal(batch.x, data.x[batch.n_id])
    assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
    assert sum(batch.num_sampled_nodes) == batch.num_nodes
    assert sum(batch.num_sampled_edges) == batch.num_edges


@pytest.mark.parametrize("name", exact_cases())
def test_batches_have_what_pygs_have(device, name):
    kind, data, options = exact_cases()[name]

    loader = getattr(wakeline, kind)(data.to(device), **options)

    batches = list(loader)
    assert [comparable(batch) for batch in batches] == PYG[name]
    assert len(loader) == len(batches) and type(batches[0]) is type(data)
    tensors = [
        v for store in batches[0].stores for v in store.values() if torch.is_tensor(v)
    ]
    assert {tensor.device.type for tensor in tensors} == {device}


@pytest.mark.parametrize("seed", range(6))
def test_random_batches_are_parts_of_the_data(device, seed):
    random = np.random.default_rng(seed)
    data = plain(int(random.integers(50, 300)), int(random.integers(400, 2000)))
    fanouts = random.integers(1, 6, random.integers(1, 4)).tolist()
    degrees = torch.bincount(data.edge_index[1], minlength=data.num_nodes)
    budget = [None, 0, 200][seed % 3]
    loader = NeighborLoader(
        data, fanouts, batch_size=17, shuffle=True, device=device, feature_memory=budget
    )

    seeds = []
    for batch in loader:
        check_rows(batch, data)
        own = batch.n_id[: batch.batch_size]
        drawn = torch.bincount(batch.edge_index[1], minlength=len(own))[: len(own)]
        assert torch.equal(drawn, degrees[own].clamp(max=fanouts[0]))
        assert torch.equal(batch.input_id, own)
        seeds += own.tolist()
    assert sorted(seeds) == list(range(data.num_nodes)) != seeds


def test_epochs_differ_and_follow_from_pytorchs_seed():
    loader = NeighborLoader(
        plain(200, 2000), [3, 3], batch_size=50, shuffle=True, num_workers=4
    )

    def two_epochs():
        torch.manual_seed(5)
        return [[batch.e_id.tolist() for batch in loader] for _ in range(2)]

    first, second = two_epochs()
    assert first != second and [first, second] == two_epochs()


def test_a_seed_that_repeats_gets_the_output_of_the_whole_graph(device):
    seeds = torch.tensor([3, 5, 3, 0, 5, 3, 8])
    options = {"num_neighbors": [-1, -1], "batch_size": 7}
    data = plain().to(device)
    model = GraphSAGE(2, 8, 2).to(device)

    (batch,) = NeighborLoader(data, input_nodes=seeds, **options)

    expected = model(data.x, data.edge_index)[seeds]
    assert torch.allclose(model(batch.x, batch.edge_index)[:7], expected, atol=1e-5)
    check_rows(batch, plain())

    data = typed().to(device)
    data["film"].x = torch.arange(7.0, device=device)[:, None]
    model = to_hetero(GraphSAGE(1, 8, 2), data.metadata()).to(device)

    (batch,) = NeighborLoader(data, input_nodes=("user", seeds), **options)

    expected = model(data.x_dict, data.edge_index_dict)["user"][seeds]
    found = model(batch.x_dict, batch.edge_index_dict)["user"][:7]
    assert torch.allclose(found, expected, atol=1e-5)


def test_pygs_own_inference_takes_the_loader(device):
    data = plain().to(device)
    model = GraphSAGE(2, 8, 2).to(device).eval()
    loader = NeighborLoader(data, [-1], batch_size=4)

    found = model.inference(loader, device, embedding_device=device)

    assert torch.allclose(found, model(data.x, data.edge_index), atol=1e-5)
    assert loader([5, 2]).n_id[:2].tolist() == [5, 2]
    with pytest.raises(ValueError, match="batch_size attribute should not be set"):
        loader.batch_size = 9


def test_layers_can_be_inferred_from_a_loader_whose_features_were_deleted(device):
    data = plain().to(device, "x", "y")
    model = GraphSAGE(2, 8, 2).to(device)
    loader = NeighborLoader(copy.copy(data), [-1], batch_size=4)
    del loader.data.x, loader.data.y
    loader.data.num_nodes = data.num_nodes
    loader.data.n_id = torch.arange(data.num_nodes)

    def apply(layer, x):
        parts = [layer(x[b.n_id], b.edge_index)[: b.batch_size] for b in loader]
        return torch.cat(parts)

    found = apply(model.convs[1], apply(model.convs[0], data.x).relu())

    assert torch.allclose(found, model(data.x, data.edge_index.to(device)), atol=1e-5)


@pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])
def test_settings_of_worker_processes_change_no_batch(kind):
    loader = kind(plain(), [-1], batch_size=4, num_workers=2)
    expected = [batch.e_id.tolist() for batch in loader]

    with (
        loader.enable_cpu_affinity([0, 1]),
        loader.enable_multithreading(),
        loader.enable_memory_log(),
    ):
        assert [batch.e_id.tolist() for batch in loader] == expected


@pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])
@pytest.mark.parametrize("hook", ["collate_fn", "filter_fn"])
def test_a_call_of_pygs_hooks_is_told_what_to_call(kind, hook):
    with pytest.raises(NotImplementedError, match=r"loader\(positions\)"):
        getattr(kind(plain(), [1]), hook)([1, 2])


def test_a_subclass_whose_hook_would_be_ignored_is_refused():
    class Filtering(NeighborLoader):
        def filter_fn(self, out):
            return None

    with pytest.raises(NotImplementedError, match="filter_fn would never be called"):
        Filtering(plain(), [1])


def test_weights_decide_the_draws():
    star = torch.tensor([[1, 2, 3], [0, 0, 0]])
    data = Data(edge_index=star, num_nodes=4, edge_weight=torch.tensor([0.0, 1.0, 3.0]))
    seeds = torch.zeros(4000, dtype=torch.long)

    (batch,) = NeighborLoader(
        data, [1], seeds, weight_attr="edge_weight", disjoint=True, batch_size=4000
    )

    counts = Counter(batch.e_id.tolist())
    assert counts[0] == 0 and counts[2] == pytest.approx(3000, abs=140)


def test_attributes_of_any_kind_are_selected(device):
    data = plain()
    data.edge_index = EdgeIndex(data.edge_index.int())
    data.half = torch.randn(14, 3, 2).bfloat16()
    data.strided = torch.randn(5, 14, dtype=torch.complex64).T.conj()
    data.pair_index = torch.arange(28).view(2, 14)
    data.array = np.arange(14.0)[::-1]
    data.nothing = torch.empty(14, 0)
    data.names = list("abcdefghijklmn")
    data.learned = torch.nn.Parameter(torch.randn(14, 2))

    batch = next(iter(NeighborLoader(data, [-1], [9, 2], batch_size=2, device=device)))

    ids = batch.n_id.cpu()
    for name in "half", "strided", "nothing", "learned":
        assert torch.equal(batch[name].cpu(), data[name][ids])
    assert torch.equal(batch.pair_index.cpu(), data.pair_index[:, ids])
    assert batch.array.tolist() == data.array[ids].tolist()
    assert batch.names == [data.names[at] for at in ids] and batch.title == "plain"
    batch.learned.sum().backward()
    assert sorted(data.learned.grad[:, 0].nonzero()[:, 0].tolist()) == sorted(
        ids.tolist()
    )


def test_changes_to_the_data_reach_the_next_batch(device):
    data = plain(60, 200)
    loader = NeighborLoader(data, [2], batch_size=4, device=device)
    for step, batch in enumerate(loader):
        check_rows(batch, data)
        data.x += 1
        data.edge_attr = data.edge_attr + step

    del loader.data.y
    loader.data.n_id = torch.arange(60) + 1000
    batch = next(iter(loader))
    assert "y" not in batch and batch.n_id[:4].tolist() == [1000, 1001, 1002, 1003]
    assert torch.equal(batch.x.cpu(), data.x[batch.n_id.cpu() - 1000])


def test_changes_that_pytorch_does_not_count_reach_the_next_epoch(device):
    data = plain(60, 200)
    data.x = data.x.T.contiguous().T
    loader = NeighborLoader(data, [2], batch_size=4, device=device)
    for change in (
        lambda: data.x.data.mul_(2),
        lambda: data.edge_attr.numpy().fill(7),
        lambda: setattr(data.x, "data", data.x + 1),
        data.x.requires_grad_,
    ):
        list(loader)
        change()
        batch = next(iter(loader))
        check_rows(batch, data)
    assert batch.x.requires_grad


def test_memory_can_move_and_attributes_can_be_added_during_an_epoch(device):
    data = plain(400, 900)
    data.x = torch.randn(400, 30_000)
    for batch in NeighborLoader(data, [2], batch_size=50, device=device):
        check_rows(batch, data)
        if "late" in data:
            assert torch.equal(batch.late, -batch.n_id)
        data.share_memory_()
        data.late = -torch.arange(400)


def test_epochs_can_overlap_and_batches_outlive_all_else(device):
    data = plain(90, 500)
    loader = NeighborLoader(copy.deepcopy(data).to(device), [4, 4], batch_size=8)
    abandoned = iter(loader)
    next(abandoned)

    pairs = list(zip(loader, loader, strict=True))
    del loader, abandoned
    wakeline.empty_cache()

    for one, other in pairs:
        assert torch.equal(one.input_id, other.input_id)
        check_rows(one, data)
        check_rows(other, data)


def test_no_seeds_and_no_edges_are_ordinary(device):
    data = Data(x=torch.ones(3, 1), edge_index=torch.empty(2, 0, dtype=torch.long)).to(
        device
    )
    assert list(NeighborLoader(data, [2], [])) == []
    (batch,) = NeighborLoader(data, [2], batch_size=5, transform=lambda batch: [batch])
    assert batch[0].edge_index.shape == (2, 0) and batch[0].batch_size == 3


@pytest.mark.parametrize("amount", [0.5, 1, 2.5])
def test_binary_negatives_follow_their_links(device, amount):
    data = plain(40, 150)
    labels = torch.arange(150) % 3
    edges = set(map(tuple, data.edge_index.T.tolist()))
    loader = LinkNeighborLoader(
        data,
        [2],
        edge_label=labels,
        edge_label_time=data.edge_time,
        time_attr="edge_time",
        neg_sampling_ratio=amount,
        batch_size=32,
        shuffle=True,
        device=device,
    )
    for batch in loader:
        check_rows(batch, data)
        links, negatives = len(batch.input_id), math.ceil(len(batch.input_id) * amount)
        ends = batch.n_id[batch.edge_label_index]
        assert torch.equal(ends[:, :links], data.edge_index[:, batch.input_id])
        assert not edges & set(map(tuple, ends[:, links:].T.tolist()))
        assert (
            batch.edge_label.tolist()
            == (labels[batch.input_id] + 1).tolist() + [0] * negatives
        )
        # Each subgraph has its link's number, and no edge later than that link.
        owners = batch.batch[batch.edge_label_index[0]]
        assert torch.equal(owners, torch.arange(links + negatives) % links)
        assert torch.equal(
            batch.edge_label_time, data.edge_time[batch.input_id][owners]
        )
        assert (
            batch.edge_time <= batch.edge_label_time[batch.batch[batch.edge_index[1]]]
        ).all()


@pytest.mark.parametrize("amount", [1, 3])
def test_triplets_have_pygs_shapes(device, amount):
    data = typed()
    edges = set(map(tuple, data[RATES].edge_index.T.tolist()))
    negatives = NegativeSampling("triplet", amount)
    for batch in LinkNeighborLoader(
        data, [2], ("user", "film"), neg_sampling=negatives, batch_size=5, device=device
    ):
        users, films, ids = batch["user"], batch["film"], batch[RATES].input_id.cpu()
        sources = users.n_id[users.src_index]
        links = torch.stack([sources, films.n_id[films.dst_pos_index]])
        assert torch.equal(links.cpu(), data[RATES].edge_index[:, ids])
        assert films.dst_neg_index.shape == (
            (len(ids),) if amount == 1 else (len(ids), 3)
        )
        for targets in films.n_id[films.dst_neg_index].view(len(ids), -1).T:
            assert not edges & set(zip(sources.tolist(), targets.tolist(), strict=True))


def test_links_may_be_of_a_type_with_no_edges():
    likes, links = ("user", "likes", "film"), torch.tensor([[1, 2], [3, 3]])
    (batch,) = LinkNeighborLoader(typed(), [-1], (likes, links), batch_size=2)
    assert batch["film"].n_id[batch[likes].edge_label_index[1]].tolist() == [3, 3]


def test_labels_that_are_no_numbers_are_refused():
    with pytest.raises(TypeError, match="edge_label must be a tensor"):
        LinkNeighborLoader(plain(), [1], [[0], [1]], edge_label=["likes"])


def with_too_few_films():
    data = typed()
    data["film"].num_nodes = 2
    return data


def with_edges(edge_index):
    return Data(edge_index=torch.tensor(edge_index), num_nodes=3)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ({}, {}, TypeError, "data must be a Data or a HeteroData, not dict"),
        (Data(x=torch.ones(2)), {}, ValueError, "data has no edge_index"),
        (with_edges([[0, 1, 2]]), {}, ValueError, r"shape \(2, n\), not \(1, 3\)"),
        (with_edges([[0.0], [1.0]]), {}, TypeError, "edge_index must hold integers"),
        (with_edges([[0], [3]]), {}, ValueError, r"edge_index\[1\] has the id 3"),
        (with_edges([[-1], [1]]), {}, ValueError, r"edge_index\[0\] has the id -1"),
        (
            with_too_few_films(),
            {"input_nodes": "user"},
            ValueError,
            r"edge_index\[1\] of \('user', 'rates', 'film'\) .* there are 2 nodes",
        ),
        (plain(), {"input_nodes": "train_mask"}, TypeError, "input_nodes must be a"),
        (
            plain(),
            {"input_nodes": plain().train_mask.byte()},
            TypeError,
            "could be a mask or ids",
        ),
        (
            plain(),
            {"time_attr": "born", "input_time": {}},
            TypeError,
            "input_time must",
        ),
        (plain(), {"weight_attr": "title"}, TypeError, "title must be a tensor"),
        (
            plain(),
            {"input_nodes": [3, -2]},
            ValueError,
            "id -2, but there are 14 nodes",
        ),
        (
            plain(),
            {"input_nodes": [True]},
            ValueError,
            r"mask.*shape \(14,\), not \(1,\)",
        ),
        (plain(), {"num_neighbors": [5000]}, ValueError, "from 0 to 4096"),
        (plain(), {"batch_size": 0}, ValueError, "batch_size must be from 1"),
        (plain(), {"shufle": True}, TypeError, "unexpected keyword argument 'shufle'"),
        (plain(), {"subgraph_type": "induced"}, NotImplementedError, "no induced"),
        (
            plain(),
            {"collate_fn": print},
            NotImplementedError,
            "do not support collate_fn",
        ),
        (plain(), {"time_attr": "age"}, ValueError, "neither nodes nor edges"),
        (plain(), {"time_attr": "x"}, TypeError, "x must hold integers"),
        (plain(), {"time_attr": "edge_time"}, ValueError, "give input_time"),
        (
            plain(),
            {"weight_attr": "w"},
            ValueError,
            "no edges have the weight_attr 'w'",
        ),
        (plain(), {"device": "meta"}, ValueError, "not on meta"),
        (typed(), {}, ValueError, "input_nodes must be a node type"),
        (typed(), {"input_nodes": "actor"}, ValueError, "'actor' is not among"),
        (
            typed(),
            {"input_nodes": "user", "num_neighbors": {FOLLOWS: [1]}},
            ValueError,
            "Missing",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, options, error, message):
    with pytest.raises(error, match=message):
        NeighborLoader(data, **{"num_neighbors": [2]} | options)
