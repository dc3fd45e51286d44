"""What the package does to the process: imports, threads, signals, memory and exits."""

import gc
import threading
import time
import weakref

import numpy as np
import pytest
import torch
import wakeline
from graphs import plain
from support import blobs, poisson, script
from wakeline._rows import open_rows


def eventually(condition):
    end = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < end
        gc.collect()
        time.sleep(0.01)


def test_only_numpy_is_needed():
    output = script("""
        import sys
        sys.modules.update(dict.fromkeys(["sklearn", "scipy", "torch", "torch_geometric"]))
        import wakeline
        kmeans = wakeline.KMeans(2).fit([[0], [1], [10], [11]])
        print(kmeans.inertia_, kmeans.transform([[0.5]]).min())
        try:
            wakeline.NeighborLoader
        except ImportError as error:
            print(error)
    """)
    assert output.startswith("1.0 0.0\nWakeline's loaders need PyG")


def test_other_threads_run_during_a_call():
    A = poisson(200)
    solver = wakeline.Solver(A, method="cg", preconditioner="none")
    b = np.ones(A.shape[0])
    tensors = solver._convert(b, None)[1]
    ticks = []
    solving = threading.Thread(
        target=lambda: ticks.append(solver._native.solve(*tensors))
    )

    solving.start()
    while solving.is_alive():
        ticks.append(None)
        time.sleep(0.0001)

    assert [tick is None for tick in ticks].index(False) > 10


# Each would take minutes.
ENDLESS = {
    "a fit": """
        rows = np.random.default_rng(0).random((300_000, 16))
        kmeans = wakeline.KMeans(300, tol=0, n_init=10_000)
        work = lambda: kmeans.fit(rows)
        again = lambda: wakeline.KMeans(1).fit([[1], [3]]).inertia_ == 2
    """,
    "a solve": """
        A = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(10**6,) * 2)
        solver = wakeline.Solver(A, method="cg", preconditioner="none", maxiter=10**9)
        work = lambda: solver.solve(np.ones(10**6))
        again = lambda: solver.solve(np.zeros(10**6)).converged
    """,
}


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_ends_a_call_and_the_next_one_works(name):
    rest = """
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            work()
        except KeyboardInterrupt:
            print("interrupted", again())
    """
    imports = """
        import signal, threading, numpy as np, scipy.sparse, wakeline
        signal.signal(signal.SIGINT, signal.default_int_handler)
    """
    assert script(imports + ENDLESS[name] + rest) == "interrupted True\n"


def test_an_exit_with_work_in_flight_and_a_fork_end_cleanly(device):
    output = script(f"""
        import os, sys, warnings, torch, wakeline
        from graphs import plain
        warnings.simplefilter("ignore")
        loader = wakeline.NeighborLoader(plain(500, 9000), [9, 9], device="{device}")
        epoch = iter(loader)
        batch = next(epoch)
        if os.fork() == 0:
            try:
                next(epoch)
            except RuntimeError as error:
                print("refused", flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output == "refused\n"


def test_rows_are_used_where_they_lie_and_then_let_go():
    rows = blobs(100_000, 32, 4)[0]
    alive = weakref.ref(rows)
    device = wakeline._devices.choose("cpu", [])
    before = wakeline.memory_in_use()

    points, _ = open_rows(device, rows)
    del rows, _

    assert alive() is not None and wakeline.memory_in_use() < before + (1 << 20)
    del points
    eventually(lambda: alive() is None)


def test_a_thousand_epochs_leave_memory_flat(device):
    import psutil

    loader = wakeline.NeighborLoader(
        plain(2000, 20_000).to(device), [6, 6], batch_size=700
    )

    def memory_after(epochs):
        for _ in range(epochs):
            assert sum(batch.batch_size for batch in loader) == 2000
        taken = 0
        if device == "cuda":
            # This counts other processes too, so it needs the card to itself.
            torch.cuda.synchronize()
            taken = -torch.cuda.mem_get_info()[0]
        return np.array([psutil.Process().memory_info().rss, taken])

    warm = memory_after(200)
    in_use = wakeline.memory_in_use()
    growth = memory_after(1000) - warm

    # The batches of those epochs add up to 1 GB.
    print("bytes of growth on the host and the card:", growth)
    assert (growth < 16 << 20).all()
    eventually(lambda: wakeline.memory_in_use() <= in_use)
