"""On a card, memory changes hands in the order of the streams."""

import numpy as np
import pytest
import torch
import wakeline
from graphs import plain
from support import blobs, poisson

pytestmark = pytest.mark.usefixtures("cuda")


def stall():
    """Keeps PyTorch's current stream busy for about a third of a second."""
    torch.cuda._sleep(600_000_000)


def written_late(values):
    """A tensor of NaNs that gets its values once the current stream is free again."""
    ready = torch.tensor(values, device="cuda")
    tensor = torch.full_like(ready, torch.nan)
    stall()
    tensor.copy_(ready)
    assert not torch.cuda.current_stream().query()
    return tensor


@pytest.mark.parametrize("is_default", [True, False])
def test_a_tensor_that_is_still_being_written_is_read_right(is_default):
    rows, _ = blobs(5000, 8, 4)
    kmeans = wakeline.KMeans(4, random_state=0).fit(rows)
    A = poisson(20)
    solver = wakeline.Solver(A)
    x = np.sin(np.arange(400))
    # Loading a kernel waits for the whole card, so these calls load them all first.
    solver.solve(torch.tensor(A @ x, device="cuda"))
    kmeans.predict(torch.tensor(rows, device="cuda"))

    with torch.cuda.stream(None if is_default else torch.cuda.Stream()):
        assert kmeans.predict(written_late(rows)).tolist() == kmeans.labels_.tolist()
        assert solver.solve(written_late(A @ x)).x.tolist() == pytest.approx(
            x, abs=1e-6
        )


def test_an_array_of_cupy_that_is_still_being_written_is_read_right():
    cupy = pytest.importorskip("cupy")
    rows, _ = blobs(5000, 8, 4)
    kmeans = wakeline.KMeans(4, random_state=0).fit(cupy.array(rows))
    kmeans.predict(cupy.array(rows))
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream), cupy.cuda.ExternalStream(stream.cuda_stream):
        late = written_late(rows)
        # This makes no stream wait for another.
        array = cupy.from_dlpack(late)
        assert kmeans.predict(array).tolist() == kmeans.labels_.tolist()


def warm_loader(data):
    loader = wakeline.NeighborLoader(data, [5, 5], batch_size=64, shuffle=True)
    for _ in range(3):
        for batch in loader:
            batch.x.clone()
    torch.cuda.synchronize()
    return loader


@pytest.mark.parametrize("reads_on_default", [False, True])
def test_batches_are_read_right_long_after_they_were_dropped(reads_on_default):
    data = plain(3000, 30_000).cuda()
    loader = warm_loader(data)
    side = torch.cuda.Stream()
    reader = torch.cuda.default_stream() if reads_on_default else side

    copies = []
    with torch.cuda.stream(side):
        stall()
        reader.wait_stream(side)
        # Each epoch would take the memory of the one before, if that were free.
        for _ in range(3):
            for batch in loader:
                reader.wait_stream(side)
                with torch.cuda.stream(reader):
                    copies.append(
                        [batch[name].clone() for name in ("n_id", "x", "input_id")]
                    )
        # Nothing has waited for the stream.
        assert not side.query()
    torch.cuda.synchronize()

    for epoch in range(3):
        own = copies[epoch * len(loader) :][: len(loader)]
        assert torch.cat([seeds for _, _, seeds in own]).sort()[0].tolist() == list(
            range(3000)
        )
    for n_id, x, seeds in copies:
        assert torch.equal(x, data.x[n_id]) and torch.equal(seeds, n_id[: len(seeds)])


def test_features_that_are_deleted_while_an_epoch_reads_them_stay_right():
    data = plain(3000, 30_000).cuda()
    warm_loader(data)
    expected = data.x.clone()
    with torch.cuda.stream(torch.cuda.Stream()):
        data.x = written_late(expected.tolist())
        rank = wakeline._ranks.Ranks(None).join("cuda", [])
        lent = wakeline._arrays.lend(rank.device, data.x)
        features = wakeline._native.Features(rank, lent, None)
        loader = wakeline.NeighborLoader(data, [5], batch_size=3000)
        attributes = [(False, 0, features)]
        epoch = wakeline._native.Epoch(
            loader._native, loader._seeds(None), loader._options, attributes
        )
        del data.x, lent, features, attributes
        # PyTorch would hand the same memory out again, if it were free.
        others = [torch.full_like(expected, -1) for _ in range(8)]
        batch = epoch.next(torch.cuda.current_stream().cuda_stream)
        assert torch.equal(torch.from_dlpack(batch["features"][0]), expected)
        assert all((other == -1).all() for other in others)


def test_an_array_on_a_card_is_refused_by_the_cpu():
    rows = torch.ones(9, 2, device="cuda")
    with pytest.raises(ValueError, match="an array is on cuda:0, but device is 'cpu'"):
        wakeline.KMeans(2, device="cpu").fit(rows)
    with pytest.raises(ValueError, match="b is on cuda:0, but the solver is on cpu"):
        wakeline.Solver(poisson(3), device="cpu").solve(rows)
