"""GraphSAGE on Cora, with any loader."""

from pathlib import Path

import numpy as np
import scipy.io
import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

FOLDER = Path(__file__).resolve().parents[4] / "shared/data/graphs"


def load():
    edges = np.loadtxt(FOLDER / "cora.edges.csv", np.int64, delimiter=",", skiprows=1)
    words = scipy.io.mmread(FOLDER / "cora.features.mtx.gz").toarray()
    return Data(
        x=torch.tensor(words, dtype=torch.float32),
        y=torch.tensor(np.loadtxt(FOLDER / "cora.labels.txt", np.int64)),
        edge_index=torch.tensor(edges.T.copy()),
        train_mask=torch.arange(len(words)) % 2 == 0,
    )


def accuracy(data, loader, seed, combine=lambda gradient: None):
    """That on the other half of the nodes. `combine` sums a gradient over the ranks."""
    torch.manual_seed(seed)
    model = GraphSAGE(data.num_features, 32, 2, 7, dropout=0.5).to(data.x.device)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-3)
    for _ in range(5):
        for batch in loader:
            optimizer.zero_grad()
            out = model(batch.x, batch.edge_index)[: batch.batch_size]
            loss = F.cross_entropy(out, batch.y[: batch.batch_size], reduction="sum")
            (loss / 256).backward()
            for parameter in model.parameters():
                combine(parameter.grad)
            optimizer.step()
    is_right = model.eval()(data.x, data.edge_index).argmax(1) == data.y
    return is_right[~data.train_mask].float().mean().item()


def loader_of(kind, data, batch_size=256, **options):
    return kind(
        data, [10, 10], data.train_mask, batch_size=batch_size, shuffle=True, **options
    )
