"""Models learn from the loaders' batches."""

import cora
import pytest
import torch
import torch.nn.functional as F
from support import need
from test_loader import PYG
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero
from wakeline import LinkNeighborLoader, NeighborLoader


def test_graphsage_on_cora_reaches_pygs_accuracy(device):
    need("data", cora.FOLDER.exists(), "there is no ../shared/data")
    data = cora.load().to(device)
    loader = cora.loader_of(NeighborLoader, data)

    runs = [cora.accuracy(data, loader, seed) for seed in range(3)]

    print("Cora:", runs)
    assert sum(runs) / 3 == pytest.approx(PYG["cora"], abs=0.02)


def train(model, loader, loss_of, epochs):
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()


def within_groups(count, sources, targets):
    """Random edges between nodes whose ids are alike modulo 4."""
    first = torch.randint(sources, (count,))
    return torch.stack([first, torch.randint(targets // 4, (count,)) * 4 + first % 4])


def test_papers_are_classified_by_what_only_their_authors_have(device):
    data = HeteroData()
    data["author"].x = F.one_hot(torch.arange(200) % 4) + 0.3 * torch.randn(200, 4)
    data["paper"].x = torch.randn(400, 4)
    data["paper"].y = torch.arange(400) % 4
    data["author", "writes", "paper"].edge_index = within_groups(2400, 200, 400)
    data["paper", "rev_writes", "author"].edge_index = data["writes"].edge_index.flip(0)
    data = data.to(device)
    model = to_hetero(GraphSAGE(4, 16, 2, 4), data.metadata()).to(device)
    seeds = ("paper", torch.arange(200))

    def loss_of(batch):
        size = batch["paper"].batch_size
        out = model(batch.x_dict, batch.edge_index_dict)["paper"]
        return F.cross_entropy(out[:size], batch["paper"].y[:size])

    train(
        model,
        NeighborLoader(data, [4, 4], seeds, batch_size=50, shuffle=True),
        loss_of,
        8,
    )

    guesses = model(data.x_dict, data.edge_index_dict)["paper"].argmax(1)
    assert (guesses == data["paper"].y)[200:].float().mean() > 0.95


def test_links_that_were_held_out_score_above_others(device):
    x = F.one_hot(torch.arange(400) % 4) + 0.8 * torch.randn(400, 4)
    data = Data(x=x, edge_index=within_groups(3000, 400, 400)).to(device)
    model = GraphSAGE(4, 16, 2).to(device)

    def scores(graph, links):
        out = model(graph.x, graph.edge_index)
        return (out[links[0]] * out[links[1]]).sum(1)

    def loss_of(batch):
        found = scores(batch, batch.edge_label_index)
        return F.binary_cross_entropy_with_logits(found, batch.edge_label)

    loader = LinkNeighborLoader(
        data, [5, 5], neg_sampling="binary", batch_size=500, shuffle=True
    )
    train(model, loader, loss_of, 6)

    within = within_groups(1000, 400, 400).to(device)
    across = torch.stack([within[0], (within[1] + 1) % 400])
    assert (scores(data, within) > scores(data, across)).float().mean() > 0.9
