"""Types and conversions that apply to both binary and survival models."""

from copy import replace
from math import log
from typing import Protocol

from prsrecal._core.exceptions import InputError
from prsrecal.models.baseline_curves import HorizonBaseline
from prsrecal.models.binary import BinaryModel
from prsrecal.models.survival import SurvivalModel
from prsrecal.models.term_algebra import combine_terms

type Model = BinaryModel | SurvivalModel


class HasModel(Protocol):
    """An object that contains a model, such as the result of a fit."""

    @property
    def model(self) -> Model:
        """The fitted model."""


type ModelLike = Model | HasModel


def as_model(model_or_result: object) -> Model:
    """Return `model_or_result` if it is a model, or its `model` attribute if it is a result."""
    model = getattr(model_or_result, "model", model_or_result)
    if not isinstance(model, BinaryModel | SurvivalModel):
        raise InputError(
            f"Expected a model or a fitted result, not {type(model_or_result).__name__}. Use a "
            "constructor such as BinaryModel.from_risk, or call fit on an estimator."
        )
    return model


def restrict_to_horizon(model: Model, horizon: float | None) -> Model:
    """Restrict a model that is defined at several discrete horizons to one of them.

    `horizon` is selected if the `HorizonBaseline` of `model` defines it, and the baseline's main
    horizon otherwise. ln H0 at that time moves into the intercept. Any other kind of model is
    returned unchanged.
    """
    if isinstance(model, BinaryModel):
        return model
    if not (isinstance(baseline := model.baseline, HorizonBaseline) and baseline.other):
        return model
    time = horizon if horizon and horizon in baseline.times else baseline.horizon
    lp = combine_terms(log(dict(baseline.other).get(time, 1.0)), [(1.0, model.lp)])
    return replace(model, lp=lp, baseline=HorizonBaseline(time), horizon=time)
