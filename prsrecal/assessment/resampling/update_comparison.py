"""The candidates that compare an update with the models that it started from."""

from collections.abc import Mapping

from prsrecal.models import Model
from prsrecal.updating.estimator import Estimator
from prsrecal.updating.result import Result

UPDATE_NAME = "after"
"""The name of the update among the candidates."""


def build_update_comparison(
    estimator: Estimator[Result], sources: Mapping[str, Model]
) -> dict[str, Estimator[Result] | Model]:
    """Return `sources` and `estimator` by name, as `cross_validate` and `bootstrap` take them.

    A single source is named ``before``, and each of several is ``before: <name>``. A source with no
    risks, such as a raw score, is omitted because it has no calibration to compare.
    """
    candidates: dict[str, Estimator[Result] | Model] = {}
    for name, source in sources.items():
        if source.has_risks:
            candidates["before" if len(sources) == 1 else f"before: {name}"] = source
    return candidates | {UPDATE_NAME: estimator}
