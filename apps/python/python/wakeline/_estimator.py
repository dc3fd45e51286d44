"""What an estimator gets from scikit-learn, and the least of that without it."""

import importlib.util
from typing import Any

from ._arrays import is_array

if importlib.util.find_spec("sklearn"):
    from sklearn.base import (
        BaseEstimator,
        ClassNamePrefixFeaturesOutMixin,
        ClusterMixin,
        TransformerMixin,
    )
    from sklearn.exceptions import ConvergenceWarning, NotFittedError
    from sklearn.utils.validation import validate_data

    class Clusterer(
        ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
        TransformerMixin,  # type: ignore[misc]
        ClusterMixin,  # type: ignore[misc]
        BaseEstimator,  # type: ignore[misc]
    ):
        def _check_names(self, table: Any, is_fit: bool) -> None:
            """Notes or compares the names of a data frame's columns."""
            if is_array(table) and not hasattr(self, "feature_names_in_"):
                return
            validate_data(
                self, table, reset=is_fit, skip_check_array=True, ensure_2d=False
            )

        def __sklearn_tags__(self) -> Any:
            tags = super().__sklearn_tags__()
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
            return tags

else:
    ConvergenceWarning = UserWarning
    NotFittedError = ValueError

    class Clusterer:  # type: ignore[no-redef]
        def _check_names(self, table: Any, is_fit: bool) -> None:
            """Columns count by their positions alone."""


__all__ = ["Clusterer", "ConvergenceWarning", "NotFittedError"]
