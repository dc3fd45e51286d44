"""On a card, memory changes hands in the order of the streams."""

import numpy as np
import pytest
import torch
import wakeline
from graphs import plain
from support import blobs, poisson

pytestmark = pytest.mark.usefixtures("cuda")


def stall():
    """Keeps PyTorch's current stream busy for about three seconds."""
    torch.cuda._sleep(6_000_000_000)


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
    loader = wakeline.NeighborLoader(data, [5, 5], batch_size=600, shuffle=True)
    for _ in range(3):
        for batch in loader:
            batch.x.clone()
    torch.cuda.synchronize()
    return loader


@pytest.mark.parametrize("reads_on_default", [False, True])
def test_batches_are_read_right_long_after_they_were_dropped(reads_on_default):
    data = plain(3000, 30_000).cuda()
    loader = warm_loader(data)
    side, idle = torch.cuda.Stream(), torch.cuda.Stream()
    reader = torch.cuda.default_stream() if reads_on_default else side

    copies = []
    with torch.cuda.stream(side):
        stall()
        reader.wait_stream(side)
        # Each epoch would take the memory of the one before, if that were free.
        for _ in range(3):
            # An epoch follows the stream that it starts on, which must not be the stalled one.
            with torch.cuda.stream(idle):
                batches = iter(loader)
            for batch in batches:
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


def test_features_that_are_deleted_while_an_epoch_waits_for_them_stay_right():
    data = plain(3000, 30_000).cuda()
    loader = warm_loader(data)
    expected = data.x.cpu()
    torch.full_like(data.x, -1)
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        data.x = written_late(expected.numpy())
        # The loader's own epoch would keep the tensor, so this is the native one.
        lent = wakeline._arrays.lend(loader._rank.device, data.x)
        attributes = [(False, 0, wakeline._native.Features(loader._rank, lent, None))]
        epoch = wakeline._native.Epoch(
            loader._native, loader._seeds(None), loader._options, attributes
        )
        del data.x, lent, attributes
        # PyTorch would hand the same memory out again, if it were free.
        others = [torch.full((3000, 2), -1.0, device="cuda") for _ in range(8)]
        assert not stream.query()

        batch = epoch.next(stream.cuda_stream)

        n_id = torch.from_dlpack(batch["nodes"][0][0]).cpu()
        assert torch.equal(
            torch.from_dlpack(batch["features"][0]).cpu(), expected[n_id]
        )
        assert all((other == -1).all() for other in others)


def test_an_array_on_a_card_is_refused_by_the_cpu():
    rows = torch.ones(9, 2, device="cuda")
    with pytest.raises(ValueError, match="an array is on cuda:0, but device is 'cpu'"):
        wakeline.KMeans(2, device="cpu").fit(rows)
    with pytest.raises(ValueError, match="b is on cuda:0, but the solver is on cpu"):
        wakeline.Solver(poisson(3), device="cpu").solve(rows)
