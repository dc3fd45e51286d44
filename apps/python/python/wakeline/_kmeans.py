"""k-means as an estimator of scikit-learn's."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _checks, _devices, _native
from ._arrays import Array
from ._estimator import Clusterer, ConvergenceWarning, NotFittedError
from ._ranks import Ranks
from ._rows import is_path, open_rows

_STARTS = ("auto", "k-means++", "k-means||", "random")


class FitOptions(NamedTuple):
    k: int
    init: str | _native.Model
    restarts: int
    max_iter: int
    tol: float
    seed: int
    is_cosine: bool
    is_two_level: bool
    is_balanced: bool
    device_memory: int | None


def _seed_of(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**63, dtype=np.int64))
    return _checks.whole("random_state", random_state, 0)


def _real_type(points: _native.Points) -> str:
    return "float64" if points.is_double else "float32"


class KMeans(Clusterer):
    """k-means with exact labels, on more rows than a device holds.

    X is an array of NumPy, PyTorch or CuPy, a memory map, or the path of a file, with a
    row for each sample. Results are arrays like X and on its device, or NumPy's for a
    file. float16, float32, int8 and uint8 are read as they are and computed in float32.

    Args:
        n_clusters: The number of centroids.
        init: `k-means++`, `k-means||`, `random`, or an array of centroids. `auto` is
            `k-means++`, or `random` for a balanced fit.
        n_init: The number of fits from different starts, of which the best is kept.
            `auto` is 10 under `init="random"`, and else 1.
        max_iter: The most iterations of each.
        tol: It stops when the centroids' squared moves add up to no more than this
            times the mean variance of the columns.
        random_state: A seed, a generator of NumPy's, or `None` for NumPy's global one.
        metric: `euclidean` or `cosine`.
        two_level: Fits a large k in less time, for a slightly higher inertia.
        balanced: Makes clusters of about equal weight, as a vector index wants.
        device: `cpu`, `cuda`, `cuda:1` or another of `wakeline.devices()`. The default
            is the card that X is on, or else the best device.
        device_memory: The most bytes to take there. Rows that do not fit are streamed.
            The default is four fifths of a GPU, whatever other libraries hold.

    Example:
        >>> import wakeline
        >>> kmeans = wakeline.KMeans(2, random_state=0).fit([[0], [1], [10], [11]])
        >>> kmeans.inertia_
        1.0
    """

    cluster_centers_: Array
    """A centroid in each row."""
    labels_: Array
    """Each row's nearest centroid, as int32."""
    inertia_: float
    """The weighted sum of the rows' squared distances, or of their 1 − cos."""
    n_iter_: int
    """The iterations of the best fit."""
    n_features_in_: int
    """The number of columns."""
    device_: str
    """The name of the device that it was fitted on."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        metric: str = "euclidean",
        two_level: bool = False,
        balanced: bool = False,
        device: Any = None,
        device_memory: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.metric = metric
        self.two_level = two_level
        self.balanced = balanced
        self.device = device
        self.device_memory = device_memory

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, comm: Any = None
    ) -> "KMeans":
        """Finds the centroids and the labels. `y` is ignored.

        With an mpi4py communicator, all its ranks call this, each with its own rows or
        all with one path. They get the same centroids, and each the labels of its rows.
        """
        self._fit(X, sample_weight, comm)
        return self

    def _fit(
        self, X: Any, sample_weight: Any, comm: Any
    ) -> tuple[_native.Device, _native.Points, Array | None]:
        ranks = Ranks(comm)
        rank = ranks.join(self.device, [X])
        device = rank.device
        options = ranks.together(lambda: self._options(device))
        options = options._replace(seed=ranks.gather(options.seed)[0])
        points, like = ranks.together(lambda: open_rows(device, X, sample_weight))
        ranks.check_same(
            "files, where each must give the same, or else an array or a memory map",
            (os.path.abspath(X), points.shape) if is_path(X) else None,
        )
        ranks.check_same("columns", list(getattr(X, "columns", ())))
        if is_path(X):
            points = points.shard(ranks.rank, ranks.size)
        rows, columns = points.shape
        self._check_enough(sum(ranks.gather(rows)), options.k)

        labels = _arrays.zeros(like, (rows,), "int32")
        centroids = np.empty((options.k, columns), _real_type(points))
        outputs = _arrays.lend(device, labels), _arrays.lend(device, centroids)
        inertia, iterations, empty = _native.fit(rank, points, options, *outputs)

        self._check_names(None if is_path(X) else X, is_fit=True)
        self.cluster_centers_ = _arrays.copy_like(like, centroids, _real_type(points))
        self.labels_ = labels
        self.inertia_ = inertia
        self.n_iter_ = iterations
        self.n_features_in_ = columns
        self.device_ = _devices.shown(device.name)
        self._n_features_out = options.k
        if empty > 0 and not (self.balanced or self.two_level):
            warnings.warn(
                f"{empty} of the {options.k} clusters are empty: "
                "X may have too few distinct rows",
                ConvergenceWarning,
                stacklevel=3,
            )
        return device, points, like

    def predict(self, X: Any) -> Array:
        """Each row's nearest centroid, as int32. Ties go to the lowest index."""
        device, model, points, like = self._prepare(X)
        labels = _arrays.zeros(like, points.shape[:1], "int32")
        model.predict(points, _arrays.lend(device, labels))
        return labels

    def transform(self, X: Any) -> Array:
        """Each row's distance to every centroid. They pass through the host."""
        return self._distances(*self._prepare(X))

    def _distances(
        self,
        device: _native.Device,
        model: _native.Model,
        points: _native.Points,
        like: Array | None,
    ) -> Array:
        dtype = _real_type(points)
        is_on_card = _arrays.card_of(like) is not None
        shape = points.shape[0], len(self.cluster_centers_)
        distances = _arrays.zeros(None if is_on_card else like, shape, dtype)
        model.transform(points, _arrays.lend(device, distances))
        return _arrays.copy_like(like, distances, dtype) if is_on_card else distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The inertia of X, negated, so that a higher score is better."""
        _, model, points, _ = self._prepare(X, sample_weight)
        return -model.cost(points)

    def fit_predict(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, comm: Any = None
    ) -> Array:
        """Fits, and returns `labels_`."""
        return self.fit(X, sample_weight=sample_weight, comm=comm).labels_

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, comm: Any = None
    ) -> Array:
        """Fits, and returns the `transform` of this rank's rows."""
        device, points, like = self._fit(X, sample_weight, comm)
        model = self._model(device, "cluster_centers_", self.cluster_centers_)
        return self._distances(device, model, points, like)

    def _options(self, device: _native.Device) -> FitOptions:
        is_named = isinstance(self.init, str) or callable(self.init)
        usual_restarts = 10 if is_named and self.init == "random" else 1
        restarts = usual_restarts if self.n_init == "auto" else self.n_init
        return FitOptions(
            k=_checks.whole("n_clusters", self.n_clusters, 1),
            init=_checks.one_of("init", self.init, *_STARTS)
            if is_named
            else self._model(device, "init", self.init),
            restarts=_checks.whole("n_init", restarts, 1),
            max_iter=_checks.whole("max_iter", self.max_iter, 0),
            tol=_checks.real("tol", self.tol),
            seed=_seed_of(self.random_state),
            is_cosine=self._is_cosine(),
            is_two_level=bool(self.two_level),
            is_balanced=bool(self.balanced),
            device_memory=self._device_memory(),
        )

    def _is_cosine(self) -> bool:
        return _checks.one_of("metric", self.metric, "euclidean", "cosine") == "cosine"

    def _device_memory(self) -> int | None:
        return _checks.optional_whole("device_memory", self.device_memory, 1)

    @staticmethod
    def _check_enough(rows: int, k: int) -> None:
        if rows < k:
            raise ValueError(f"X has n_samples={rows}, fewer than n_clusters={k}")

    def _model(
        self, device: _native.Device, name: str, centroids: Any
    ) -> _native.Model:
        array = _arrays.dense(name, centroids)
        if array.ndim != 2 or _arrays.is_complex(array):
            raise ValueError(
                f"{name} must be a real matrix, with a centroid in each row"
            )
        tensor = _arrays.lend(device, _arrays.to_numpy(array, "float64"))
        return _native.Model(tensor, self._is_cosine(), self._device_memory())

    def _prepare(
        self, X: Any, weights: Any = None
    ) -> tuple[_native.Device, _native.Model, _native.Points, Array | None]:
        if not hasattr(self, "cluster_centers_"):
            raise NotFittedError("this KMeans is not fitted yet: call `fit` first")
        self._check_names(None if is_path(X) else X, is_fit=False)
        device = _devices.choose(self.device, [X])
        model = self._model(device, "cluster_centers_", self.cluster_centers_)
        points, like = open_rows(device, X, weights)
        expected = np.shape(self.cluster_centers_)[1]
        if points.shape[1] != expected:
            raise ValueError(
                f"X has {points.shape[1]} features, "
                f"but KMeans is expecting {expected} features as input"
            )
        return device, model, points, like
