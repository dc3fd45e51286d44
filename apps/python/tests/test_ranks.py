"""Jobs under mpirun."""

from pathlib import Path

import cora
import pytest
from support import python, script
from test_loader import PYG

HERE = Path(__file__).parent


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_get_what_one_gets(tmp_path, device, ranks):
    python(HERE / "ranks_job.py", device, tmp_path, ranks=ranks)

    assert len(list(tmp_path.glob("done-*"))) == ranks
    if ranks == 2 and cora.FOLDER.exists():
        accuracy = float((tmp_path / "accuracy").read_text())
        print("Cora on two ranks:", accuracy)
        assert accuracy == pytest.approx(PYG["cora"], abs=0.02)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("raise Exception('my own mistake')", "my own mistake"),
        ("sys.exit()", "rank 1 has exited"),
        ("os.kill(comm.recv(), signal.SIGINT); time.sleep(100)", "KeyboardInterrupt"),
    ],
)
def test_a_rank_that_does_not_come_hangs_no_other(ending, message):
    job = f"""
        import os, signal, sys, threading, time, scipy.sparse, wakeline
        from mpi4py import MPI
        comm = MPI.COMM_WORLD
        solver = wakeline.Solver(scipy.sparse.eye_array(1, 2, k=comm.rank), comm=comm)
        if comm.rank == 1:
            {ending}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if "SIGINT" in {ending!r}:
            threading.Timer(0.5, comm.send, [os.getpid(), 1]).start()
        solver.solve([1.0])
    """
    assert message in script(job, ranks=2, status=1)


def test_the_example_trains_one_model_on_two_ranks():
    output = python(HERE.parent / "examples/data_parallel.py", "--nodes", 4000, ranks=2)

    last = [line for line in output.splitlines() if line.startswith("epoch")][-1]
    assert float(last.split()[-1]) > 0.9
