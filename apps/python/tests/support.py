"""What several tests need: skips, other processes, and problems with known answers."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import wakeline

ROOT = Path(__file__).resolve().parents[3]


def need(what, is_there, why):
    """Skips the test, unless WAKELINE_REQUIRE lists what is missing."""
    if not is_there:
        assert what not in os.environ.get("WAKELINE_REQUIRE", "").split(","), why
        pytest.skip(why)


def need_cuda():
    import torch

    has_card = torch.cuda.is_available() and "cuda:0" in wakeline.devices()
    need("cuda", has_card, "there is no CUDA card")


def python(*arguments, ranks=None, status=0):
    """Runs Python with this package, perhaps under mpirun, and gives all its output."""
    launcher = []
    if ranks is not None:
        can_run = shutil.which("mpirun") and hasattr(wakeline._native, "Mpi")
        need("mpi", can_run, "this needs mpirun, and a build with the feature mpi")
        launcher = (
            "mpirun --allow-run-as-root --oversubscribe --bind-to none --timeout 200 "
            "--mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo "
            f"-n {ranks}"
        ).split()
    folders = [Path(wakeline.__file__).parents[1], Path(__file__).parent]
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "OMP_NUM_THREADS": "1",
    }
    ended = subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)],
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=220,
        check=False,
    )
    assert ended.returncode == status, ended.stdout
    return ended.stdout


def script(text, **options):
    return python("-c", textwrap.dedent(text), **options)


def poisson(side):
    """The five-point Laplacian, with a diagonal that varies by row."""
    line = scipy.sparse.diags_array(
        [-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side)
    )
    extra = scipy.sparse.diags_array(np.arange(side * side) % 7 / 100)
    return (scipy.sparse.kronsum(line, line) + extra).tocsr()


def blobs(rows, columns, centres, seed=0):
    """Rows in clusters that lie far apart, and the cluster of each."""
    random = np.random.default_rng(seed)
    truth = np.arange(rows) * 7919 % centres
    means = random.uniform(-50, 50, (centres, columns))
    return means[truth] + random.normal(size=(rows, columns)), truth


def distances(rows, centroids):
    rows, centroids = np.asarray(rows, np.float64), np.asarray(centroids, np.float64)
    return np.linalg.norm(rows[:, None] - centroids[None], axis=2)
