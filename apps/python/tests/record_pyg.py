"""Writes data/pyg.json: what PyG's own loaders yield, and their accuracy on Cora.

It needs pyg-lib, which PyPI does not have and so the tests cannot count on.
"""

import json
from pathlib import Path

import cora
import pyg_lib
import torch_geometric
from graphs import comparable, exact_cases
from torch_geometric import loader

data = cora.load()
runs = [
    cora.accuracy(data, cora.loader_of(loader.NeighborLoader, data), seed)
    for seed in range(10)
]
record = {
    "versions": {"PyG": torch_geometric.__version__, "pyg-lib": pyg_lib.__version__},
    "cora": round(sum(runs) / len(runs), 4),
}
for name, (kind, data, options) in exact_cases().items():
    record[name] = [
        comparable(batch) for batch in getattr(loader, kind)(data, **options)
    ]
lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in record.items()]
(Path(__file__).parent / "data/pyg.json").write_text(
    "{\n" + ",\n".join(lines) + "\n}\n"
)
print("Cora:", runs)
