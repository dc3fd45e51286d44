"""Small graphs, loaders of them that draw nothing, and batches in a form to compare."""

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

RATES = ("user", "rates", "film")
RATED = ("film", "rev_rates", "user")
FOLLOWS = ("user", "follows", "user")


def distinct_pairs(count, sources, targets, seed):
    pairs = np.random.RandomState(seed).permutation(sources * targets)[:count]
    return torch.tensor(np.stack(np.divmod(pairs, targets)))


def plain(nodes=14, edges=26):
    data = Data(edge_index=distinct_pairs(edges, nodes, nodes, 0), title="plain")
    data.x = torch.arange(2.0 * nodes).view(nodes, 2)
    data.y = torch.arange(nodes) * 5 % 7
    data.train_mask = data.y > 3
    data.born = torch.arange(nodes) * 3 % nodes - 4
    data.edge_attr = torch.arange(edges, dtype=torch.int16)[:, None] * 3
    data.edge_time = torch.arange(edges) * 7 % edges
    return data


def typed():
    data = HeteroData()
    data["user"].x = torch.arange(9.0)[:, None]
    data["film"].num_nodes = 7
    data[RATES].edge_index = distinct_pairs(12, 9, 7, 1)
    data[RATES].time = torch.arange(12) * 5 % 12
    data[RATED].edge_index = data[RATES].edge_index.flip(0)
    data[RATED].time = data[RATES].time
    data[FOLLOWS].edge_index = distinct_pairs(8, 9, 9, 2)
    data[FOLLOWS].time = torch.arange(8)
    return data


def exact_cases():
    """By name: the loader's class, the data, and the other arguments."""
    every = {"num_neighbors": [-1, -1], "batch_size": 3}
    seeds = torch.tensor([9, 2, 11, 5])
    links = torch.tensor([[1, 4, 4, 8], [3, 6, 1, 2]])
    by_type = {RATES: [-1, 0], RATED: [0, -1], FOLLOWS: [-1, -1]}
    nodes = {
        "all nodes": (plain(), {"batch_size": 6, "drop_last": True}),
        "a mask": (plain(), {"input_nodes": plain().train_mask}),
        "disjoint": (plain(), {"input_nodes": seeds, "disjoint": True}),
        "a sampler": (plain(), {"input_nodes": seeds, "sampler": [3, 0, 2, 1]}),
        "times of nodes": (plain(), {"input_nodes": seeds, "time_attr": "born"}),
        "the latest edges": (
            plain(),
            {
                "num_neighbors": [1, 2],
                "input_nodes": seeds,
                "input_time": torch.tensor([20, 9, 14, 25]),
                "time_attr": "edge_time",
                "temporal_strategy": "last",
            },
        ),
        "types": (typed(), {"input_nodes": ("user", torch.tensor([4, 0, 7, 3]))}),
        "fanouts by type": (typed(), {"input_nodes": "film", "num_neighbors": by_type}),
        "bidirectional": (
            plain(),
            {"input_nodes": seeds, "subgraph_type": "bidirectional"},
        ),
        "bidirectional types": (
            typed(),
            {"input_nodes": "film", "subgraph_type": "bidirectional", "batch_size": 4},
        ),
    }
    of_links = {
        "links": (plain(), {"edge_label_index": links, "edge_label": seeds / 2}),
        "typed links": (typed(), {"edge_label_index": (RATES, links)}),
        "typed links in time": (
            typed(),
            {
                "num_neighbors": [-1],
                "edge_label_index": (RATES, links),
                "edge_label_time": torch.tensor([1, 0, 2, 3]),
                "time_attr": "time",
            },
        ),
    }
    return {
        name: (loader, data, every | options)
        for loader, cases in [
            ("NeighborLoader", nodes),
            ("LinkNeighborLoader", of_links),
        ]
        for name, (data, options) in cases.items()
    }


def comparable(batch):
    """All that a batch has, with ids for positions, and sorted where PyG sets no order."""

    def ids(key):
        return (batch if key is None else batch[key]).n_id

    result = {}
    for store in batch.stores:
        key = store._key
        values = dict(store)
        if "batch_size" in values:
            values["seeds"] = store.n_id[: store.batch_size]
        ends = (key[0], key[-1]) if isinstance(key, tuple) else (None, None)
        for name in "edge_index", "edge_label_index":
            if name in values:
                both = [
                    ids(end)[own] for end, own in zip(ends, values[name], strict=True)
                ]
                values[name] = torch.stack(both, 1)
        own = {}
        of_nodes = ["batch", "n_id", "x", "y", "train_mask", "born"]
        of_edges = ["edge_index", "e_id", "edge_attr", "edge_time", "time"]
        for table, names in ("nodes", of_nodes), ("edges", of_edges):
            columns = {name: values.pop(name) for name in names if name in values}
            own[f"types of {table}"] = {
                name: str(own.dtype) for name, own in columns.items()
            }
            rows = zip(*(column.tolist() for column in columns.values()), strict=True)
            own[table] = sorted(map(list, rows))
        for name, value in values.items():
            own[name] = value.tolist() if isinstance(value, torch.Tensor) else value
        result[str(key)] = own
    return result
