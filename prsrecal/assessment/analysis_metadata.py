"""What is known of an analysis besides its predictions and metrics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from prsrecal._core.arguments import check_choice
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Message, Text
from prsrecal.data.display_labels import DEFAULT_DISPLAY_LABELS, DisplayLabels
from prsrecal.models.term_classes import Term
from prsrecal.updating.result import Result


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class AnalysisMetadata:
    """The settings, messages and by-products of `assess`, `cross_validate` or `bootstrap`.

    Every mapping is keyed by model name.
    """

    results: dict[str, Result] = field(default_factory=dict)
    """Each estimator's fit to the whole cohort."""
    seed: int | None = None
    note_messages: tuple[Text, ...] = ()
    failure_messages: dict[str, dict[Message, int]] = field(default_factory=dict)
    """The number of failed resamples, by error message."""
    comparators: Mapping[str, str] = field(default_factory=dict)
    """For a model with new predictors, the name of the same update without them."""
    site_column: str | None = None
    """The column whose levels a cross-validation left out in turn."""
    along_terms: tuple[Term, ...] = ()
    """The covariates along which calibration is tested."""
    display_labels: DisplayLabels = DEFAULT_DISPLAY_LABELS
    rerun: Callable[..., Any] | None = None
    """Takes other estimators, and returns their `Assessment` from the same resamples."""
    coefficient_tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """The tables of `Bootstrap.coefficients`."""
    stability_tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """The tables of `Bootstrap.stability`, which have a row per person."""

    def select_model_pair(
        self, model_names: Sequence[str], before: str | None = None, after: str | None = None
    ) -> tuple[str, str]:
        """Return `before` and `after`, the two of `model_names` that a reclassification compares.

        `after` defaults to the last model. `before` defaults to the same update as `after` without
        its new predictors, if there is one, or else to the first model.
        """
        require(
            len(model_names) > 1,
            "Reclassification needs a dict of two or more models with risks; "
            f"got {len(model_names)}.",
        )
        after = after or model_names[-1]
        check_choice("after", after, model_names)
        before = before or self.comparators.get(after, model_names[0])
        check_choice("before", before, model_names)
        return before, after
