"""Evaluate the registered measures for one model in one group of people."""

from functools import cached_property
from typing import Any

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError, InputError
from prsrecal._core.messages import Text
from prsrecal.assessment.influence_statistics import Statistic, compute_weighted_mean
from prsrecal.assessment.measure_inputs import MeasureInputs
from prsrecal.assessment.measure_registry import MEASURES
from prsrecal.fitting.calibration import compute_oe_ratio
from prsrecal.inference.estimates import Estimate
from prsrecal.models import Model
from prsrecal.updating.cautions import build_cohort_cautions

_RELATIVE_ROUNDING_MARGIN = 1e-9
"""Keeps rounding error in a constant index from being reported as a negative slope."""


class Metrics(MeasureInputs):
    """Every applicable measure of one model in one cohort, each computed on first use.

    A measure that cannot be computed is NaN, and `problems` gives the reason.
    """

    @cached_property
    def measure_names(self) -> list[str]:
        """The names of the measures that this kind of model and outcome have."""
        return [name for name, definition in MEASURES.items() if definition.is_applicable(self)]

    @property
    def statistics(self) -> dict[str, Statistic]:
        """The measures that have an influence function, by which two models can be compared."""
        return self._statistics_and_problems[0]

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Every measure in `measure_names`, with its analytic interval if it has one."""
        estimates = {name: self.compute_interval(name) for name in self.statistics}
        estimates |= self._estimates_and_problems[0]
        return {name: estimates.get(name, Estimate(np.nan)) for name in self.measure_names}

    @property
    def problems(self) -> list[Text]:
        """The error messages of the measures that could not be computed."""
        return [*self._statistics_and_problems[1], *self._estimates_and_problems[1]]

    @property
    def point_estimates(self) -> Array:
        """The value of each measure in `measure_names`, without computing any influence values."""
        values = {name: statistic.value for name, statistic in self.statistics.items()}
        values |= {name: row.estimate for name, row in self._estimates_and_problems[0].items()}
        return np.array([values.get(name, np.nan) for name in self.measure_names])

    def compute_interval(self, name: str) -> Estimate:
        """Return the measure `name` with its influence-function standard error and 95% interval."""
        statistic = self.statistics[name]
        if MEASURES[name].scale == "logit":
            return statistic.to_proportion(self.design)
        return statistic.to_estimate(self.design)

    def find_cautions(self, model: Model) -> list[Text]:
        """Return the warnings about `model` in this cohort, without fitting any regression.

        They rest on the number of events, the O/E ratio, and whether cases have higher predictions
        than others.
        """
        index = self.predictions.index
        sample = self.binary_sample if self.has_binary_outcome else self.cohort.sample
        ratio = compute_oe_ratio(sample, self.risk) if self.has_risks else 1.0
        # The cases' mean index less everyone's has the sign of the calibration slope.
        case_mean = compute_weighted_mean(sample, index, sample.event).value
        difference = case_mean - compute_weighted_mean(sample, index).value
        difference += _RELATIVE_ROUNDING_MARGIN * abs(index[0])
        return build_cohort_cautions(self.cohort, self.cohort.events, model, difference, ratio)

    @cached_property
    def _statistics_and_problems(self) -> tuple[dict[str, Statistic], list[Text]]:
        """The measures that have an influence function, and the messages of those that failed."""
        return self._compute_measures(has_influence=True)

    @cached_property
    def _estimates_and_problems(self) -> tuple[dict[str, Estimate], list[Text]]:
        """The measures that have no influence function, and the messages of those that failed."""
        return self._compute_measures(has_influence=False)

    def _compute_measures(self, has_influence: bool) -> tuple[dict[str, Any], list[Text]]:
        """Compute the measures that have an influence function if `has_influence`, else the rest.

        Returns the results by measure name, and the error messages of the measures that failed.
        """
        results, problems = {}, list[Text]()
        for name in self.measure_names:
            if MEASURES[name].has_influence == has_influence:
                try:
                    results[name] = MEASURES[name].compute(self)
                except (FitError, InputError) as error:
                    problems.append(error.message)
        return results, problems
