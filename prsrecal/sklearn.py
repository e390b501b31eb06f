"""A recalibration as a scikit-learn classifier. It needs the extra ``prsrecal[sklearn]``."""

from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd

from prsrecal._core import event_coding
from prsrecal._core.arrays import Array
from prsrecal._core.columns import Table
from prsrecal._core.exceptions import InputError, require
from prsrecal._core.messages import format_row_count, suggest_closest_name
from prsrecal.data import Binary
from prsrecal.updating.estimator import Estimator, as_estimator
from prsrecal.updating.result import Result

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "RecalibratedClassifier needs scikit-learn 1.6 or later: pip install 'prsrecal[sklearn]'"
    ) from error

__all__ = ["RecalibratedClassifier"]


class RecalibratedClassifier(ClassifierMixin, BaseEstimator):
    """A logistic recalibration for ``Pipeline``, ``GridSearchCV`` and ``cross_val_predict``.

    Parameters
    ----------
    estimator : estimator
        A `LogisticRecalibration`, or a `ClosedTest`, `ByGroup` or `Stack` of binary models. Its
        settings are nested parameters, such as ``estimator__method``.
    columns : sequence of str, optional
        Names for the columns of a plain array. Without them they are ``x0``, ``x1`` and so on,
        and a lone column is the one that the estimator reads. A table's own names are used.
    pos_label : optional
        The class whose risk the source gives. It is needed unless the labels are 0/1, -1/1,
        booleans or no/yes, where the event is scikit-learn's positive class, ``classes_[1]``.
    prevalence, matched : optional
        As in `Binary`, for a case-control sample.

    Attributes
    ----------
    result_ : Result
        The fit. Save it, summarise it or assess it like any other.
    classes_ : ndarray
        The two labels, sorted. The columns of `predict_proba` are in this order.
    pos_label_
        The label that is the event.

    Examples
    --------
    >>> import prsrecal as pr
    >>> from sklearn.model_selection import GridSearchCV
    >>> cohort = pr.datasets.simulated_cohort()
    >>> estimator = pr.LogisticRecalibration(pr.BinaryModel.from_risk("published_risk"))
    >>> grid = {"estimator__method": ["none", "slope"]}
    >>> search = GridSearchCV(RecalibratedClassifier(estimator), grid, scoring="neg_log_loss")
    >>> search.fit(cohort[["published_risk"]], cohort["disease"]).best_params_
    {'estimator__method': 'slope'}
    """

    def __init__(
        self,
        estimator: Estimator[Result],
        *,
        columns: Sequence[str] | None = None,
        pos_label: Any = None,
        prevalence: float | None = None,
        matched: bool | None = None,
    ) -> None:
        """Store the parameters unchanged, as scikit-learn requires."""
        self.estimator = estimator
        self.columns = columns
        self.pos_label = pos_label
        self.prevalence = prevalence
        self.matched = matched

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters and, if `deep`, the estimator's settings."""
        params = super().get_params(deep=False)
        return params | dict(_iterate_settings(self.estimator, "estimator")) if deep else params

    def set_params(self, **params: Any) -> Self:
        """Set `params`. The estimator is frozen, so a nested setting replaces it with a copy."""
        direct, nested = _split_nested_params(params)
        super().set_params(**direct)
        if nested:
            self.estimator = _replace_nested_settings(self.estimator, nested)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the estimator to the predictors `X` and the labels `y`.

        `sample_weight` holds sampling weights, which give robust standard errors.
        """
        require(
            as_estimator(self.estimator).is_binary,
            "A classifier takes a logistic estimator. Fit a survival one with its own `fit`.",
        )
        data, labels = self._read_columns(X, reset=True), column_or_1d(y, warn=True)
        classes = pd.unique(labels)
        require(not pd.isna(classes).any(), "y has missing values. Leave those rows out.")
        require(len(classes) == 2, f"y must hold two classes, not {len(classes)}.")
        classes = np.sort(classes)
        positive_label = self._resolve_positive_label(classes)
        event_column, weight_column = (
            _make_unique_name("y", data),
            _make_unique_name("sample_weight", data),
        )
        data[event_column] = labels == positive_label
        if sample_weight is not None:
            is_scalar = np.ndim(sample_weight) == 0
            data[weight_column] = (
                np.full(len(labels), sample_weight) if is_scalar else np.asarray(sample_weight)
            )
        outcome = Binary(
            event_column,
            weight_column if weight_column in data else None,
            self.prevalence,
            matched=self.matched,
        )
        self.result_ = self.estimator.fit(data, outcome)
        self.classes_, self.pos_label_ = classes, positive_label
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each of `classes_` for `X`; NaN where an input is missing."""
        check_is_fitted(self, "result_")
        risk = self.result_.predict(self._read_columns(X, reset=False)).to_numpy()
        probabilities = [1 - risk, risk]
        return np.column_stack(
            probabilities if self.pos_label_ == self.classes_[1] else probabilities[::-1]
        )

    def predict(self, X: Any) -> Array:
        """Return the more probable class for each row of `X`.

        To act on a risk, apply a threshold to `predict_proba`.
        """
        probabilities = self.predict_proba(X)
        if missing_count := int(np.isnan(probabilities[:, 0]).sum()):
            raise InputError(
                f"An input is missing in {format_row_count(missing_count)}. Impute it, or drop "
                "those."
            )
        return self.classes_[probabilities.argmax(axis=1)]

    def _read_columns(self, X: Any, reset: bool) -> dict[str, Any]:
        """Return the columns of `X` that the estimator reads, in row order.

        With `reset`, record the feature names and count, as scikit-learn's `fit` does.
        """
        required_columns = self.estimator.columns
        if not all(isinstance(name, str) for name in getattr(X, "columns", [0])):
            X = X if isinstance(X, pd.DataFrame) else np.asarray(X)
            require(X.ndim == 2, "X must be a table, or a dense array of two dimensions.")
            validate_data(self, X, reset=reset, skip_check_array=True)
            frame = pd.DataFrame(X, copy=False).infer_objects()
            X = frame.set_axis(self._resolve_column_names(X.shape[1]), axis=1)
        elif reset:
            names_agree = self.columns is None or list(self.columns) == list(X.columns)
            require(names_agree, "X has its own column names, so leave out `columns`.")
            validate_data(self, X, skip_check_array=True)
        table = Table(X, required_columns)
        return {name: table[name] for name in required_columns}

    def _resolve_column_names(self, column_count: int) -> list[str]:
        """Return the names of the `column_count` columns of an array that has none."""
        required_columns = list(self.estimator.columns)
        declared_names = (
            getattr(self, "feature_names_in_", None) if self.columns is None else self.columns
        )
        if declared_names is not None:
            require(
                len(declared_names) == column_count,
                f"`columns` has {len(declared_names)} names, but X has {column_count}.",
            )
            return list(declared_names)
        names = (
            required_columns
            if column_count == len(required_columns) == 1
            else [f"x{j}" for j in range(column_count)]
        )
        require(
            set(required_columns) <= set(names),
            f"X has no column names, and the estimator reads {required_columns}. Name the array's "
            "columns in `columns`, or call set_output(transform='pandas') on the pipeline.",
        )
        return names

    def _resolve_positive_label(self, classes: Array) -> Any:
        """Return the one of the two `classes` that is the event, from `pos_label` or convention."""
        labels = classes.tolist()
        if self.pos_label is not None:
            require(self.pos_label in labels, f"pos_label={self.pos_label!r} is not in {labels}.")
            return self.pos_label
        if labels == [-1, 1]:
            return 1
        try:
            is_event = event_coding.parse_event_indicator(
                Table({"y": classes}, ["y"]), "y", timed=False
            )
        except InputError:
            is_event = np.zeros(2, dtype=bool)
        # The labels may confirm scikit-learn's positive class, but never override it.
        require(
            is_event.tolist() == [False, True],
            f"Which of {labels} is the event? Name it in `pos_label`. The columns of predict_proba "
            "are in that order.",
        )
        return labels[1]

    def __sklearn_tags__(self) -> Any:
        """Declare a binary classifier that accepts missing values and text columns."""
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def _make_unique_name(name: str, data: dict[str, Any]) -> str:
    """Return `name`, with underscores appended until it is not a key of `data`."""
    return _make_unique_name(f"{name}_", data) if name in data else name


def _iterate_settings(estimator: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield (name, value) for each setting of `estimator` and of any nested estimator.

    Names follow scikit-learn's convention, ``prefix__setting``.
    """
    for field in fields(estimator) if isinstance(estimator, Estimator) else ():  # type: ignore[arg-type]
        name, value = f"{prefix}__{field.name}", getattr(estimator, field.name)
        yield name, value
        yield from _iterate_settings(value, name)


def _split_nested_params(params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `params` into an object's direct settings and those of its inner estimator."""
    prefix = "estimator__"
    nested = {
        name.removeprefix(prefix): value
        for name, value in params.items()
        if name.startswith(prefix)
    }
    return {name: value for name, value in params.items() if not name.startswith(prefix)}, nested


def _replace_nested_settings(estimator: Any, params: dict[str, Any]) -> Any:
    """Return a copy of `estimator` with `params` set at once, as some are valid only together."""
    direct, nested = _split_nested_params(params)
    setting_names = [field.name for field in fields(as_estimator(estimator))]  # type: ignore[arg-type]
    for name in [*direct, "estimator"] if nested else direct:
        suggestion = suggest_closest_name(name, setting_names)
        message = f"{type(estimator).__name__} has no setting {name!r}. {suggestion}"
        require(name in setting_names, message)
    if nested:
        direct["estimator"] = _replace_nested_settings(
            direct.get("estimator", estimator.estimator), nested
        )
    return replace(estimator, **direct)
