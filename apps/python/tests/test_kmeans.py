"""k-means, beside scikit-learn's and a search by brute force."""

import pickle

import numpy as np
import pandas
import pytest
import sklearn.cluster
import torch
import wakeline
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator
from support import blobs, distances
from wakeline import KMeans

ROWS, TRUTH = blobs(3000, 12, 6)


@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_checks_of_scikit_learn():
    # scikit-learn's own KMeans is excused the same check.
    why = "a random start depends on the order of the rows"
    excused = {"check_sample_weight_equivalence_on_dense_data": why}

    results = check_estimator(KMeans(), expected_failed_checks=excused)

    assert sum(result["status"] == "passed" for result in results) > 45


def test_a_weight_counts_as_that_many_copies():
    weights = np.arange(3000) % 4
    start = ROWS[:6] + 30

    weighted = KMeans(6, init=start).fit(ROWS, sample_weight=weights)
    repeated = KMeans(6, init=start).fit(ROWS.repeat(weights, axis=0))

    assert weighted.inertia_ == pytest.approx(repeated.inertia_)
    assert -weighted.score(ROWS, sample_weight=weights) == pytest.approx(
        weighted.inertia_
    )


def test_from_one_start_it_ends_where_scikit_learn_does():
    rows = np.random.default_rng(1).normal(size=(2000, 5))

    ours = KMeans(7, init=rows[:7], tol=0).fit(rows)
    theirs = sklearn.cluster.KMeans(7, init=rows[:7], tol=0).fit(rows)

    assert (
        np.array_equal(ours.labels_, theirs.labels_) and ours.n_iter_ == theirs.n_iter_
    )
    assert ours.cluster_centers_ == pytest.approx(theirs.cluster_centers_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64"])
def test_results_come_back_in_the_callers_kind_of_array(library, dtype):
    rows = ROWS.astype(dtype)
    own = library.of(rows)

    kmeans = KMeans(6, random_state=0).fit(own)

    centroids = library.read(kmeans.cluster_centers_)
    assert centroids.dtype == ("float64" if "64" in dtype else "float32")
    expected = distances(rows, centroids)
    assert adjusted_rand_score(TRUTH, library.read(kmeans.labels_)) == 1
    assert np.array_equal(library.read(kmeans.labels_), expected.argmin(1))
    assert np.array_equal(library.read(kmeans.predict(own[7:])), expected.argmin(1)[7:])
    assert np.allclose(library.read(kmeans.transform(own)), expected, rtol=1e-4)
    assert kmeans.inertia_ == pytest.approx((expected.min(1) ** 2).sum(), rel=1e-4)
    assert np.array_equal(kmeans.predict(rows), expected.argmin(1))


def test_rows_in_any_layout_get_the_same_labels(library):
    kmeans = KMeans(6, random_state=0).fit(ROWS)
    wide = library.of(np.repeat(ROWS, 2, axis=1))
    views = [
        library.of(ROWS.T.copy()).T,
        wide[:, ::2],
        library.of(np.c_[ROWS, ROWS])[:, :12],
        library.of(np.r_[0, ROWS.ravel()].astype("float32"))[1:].reshape(3000, 12),
    ]
    for view in views:
        assert np.array_equal(library.read(kmeans.predict(view)), kmeans.labels_)


def test_odd_arrays_get_the_same_labels():
    kmeans = KMeans(6, random_state=0).fit(ROWS)
    records = np.zeros(3000, [("flag", "u1"), ("row", "f8", 12)])
    records["row"] = ROWS
    odd = [
        ROWS[::-1, ::-1].copy()[::-1, ::-1],
        ROWS.astype(">f4"),
        records["row"],
        ROWS.tolist(),
        torch.tensor(ROWS, requires_grad=True),
        torch.tensor(ROWS).bfloat16(),
        torch.tensor(-1j * ROWS).conj().imag,
    ]
    for rows in odd:
        assert np.array_equal(kmeans.predict(rows), kmeans.labels_)
    assert set(kmeans.predict(np.broadcast_to(ROWS[4], (9, 12)))) == {kmeans.labels_[4]}


def test_a_file_or_a_map_larger_than_the_device_gives_the_same_fit(tmp_path, device):
    rows, _ = blobs(200_000, 16, 5)
    path = tmp_path / "rows.npy"
    np.save(path, rows.astype("float32"))
    options = {"random_state": 3, "device": device}
    resident = KMeans(5, **options).fit(np.load(path))

    for given in path, str(path), np.load(path, mmap_mode="r"):
        streamed = KMeans(5, device_memory=6 << 20, **options).fit(given)
        assert np.array_equal(streamed.labels_, resident.labels_)
        assert np.allclose(
            streamed.cluster_centers_, resident.cluster_centers_, atol=1e-5
        )
        assert np.array_equal(streamed.predict(given), resident.labels_)


def test_the_cosine_ignores_lengths():
    lengths = np.random.default_rng(2).uniform(0.01, 100, (3000, 1))
    labels = KMeans(6, metric="cosine", random_state=0).fit_predict(ROWS * lengths)
    assert adjusted_rand_score(TRUTH, labels) == 1


def test_a_frame_keeps_its_names_through_a_pickle():
    frame = pandas.DataFrame(ROWS, columns=list("abcdefghijkl"))
    kmeans = pickle.loads(pickle.dumps(KMeans(6, random_state=0).fit(frame)))

    assert np.array_equal(kmeans.predict(frame), kmeans.labels_)
    with pytest.raises(ValueError, match="Feature names must be in the same order"):
        kmeans.predict(frame[frame.columns[::-1]])


def test_every_device_gives_the_same_labels():
    expected = KMeans(6, init=ROWS[:6], device="cpu").fit_predict(ROWS)
    for name in wakeline.devices():
        kmeans = KMeans(6, init=ROWS[:6], device=name).fit(ROWS)
        assert kmeans.device_ == name and np.array_equal(kmeans.labels_, expected)


@pytest.mark.parametrize(
    ("options", "rows", "error", "message"),
    [
        ({}, "no such file.npy", FileNotFoundError, "no such file.npy"),
        ({}, ROWS[:3], ValueError, "n_samples=3, fewer than n_clusters=8"),
        ({}, np.where(ROWS == ROWS[77, 2], np.inf, ROWS), ValueError, "row 77.*inf"),
        ({}, ROWS[None], ValueError, r"two axes, but its shape is \(1, 3000, 12\)"),
        ({"n_clusters": 0}, ROWS, ValueError, "n_clusters must be from 1"),
        ({"n_clusters": 2.0}, ROWS, TypeError, "n_clusters must be an integer"),
        ({"init": "best"}, ROWS, ValueError, "init must be one of.*not 'best'"),
        ({"init": ROWS[:3]}, ROWS, ValueError, "k is 8, and 3 centroids were given"),
        ({"metric": "l1"}, ROWS, ValueError, "metric must be one of"),
        ({"device": 0}, ROWS, TypeError, "device must be a name"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, rows, error, message):
    with pytest.raises(error, match=message):
        KMeans(**options).fit(rows)


def test_only_a_small_map_is_converted(tmp_path):
    np.save(tmp_path / "small.npy", ROWS.astype("int64"))
    labels = KMeans(6).fit_predict(np.load(tmp_path / "small.npy", mmap_mode="r"))
    assert adjusted_rand_score(TRUTH, labels) == 1

    large = np.memmap(tmp_path / "large", "int16", "w+", shape=(1 << 22, 65))
    with pytest.raises(
        TypeError, match="a large memory map must hold one of.*not int16"
    ):
        KMeans().fit(large)
