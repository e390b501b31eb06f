"""The validated settings of one recalibration, in standard form."""

from dataclasses import dataclass
from typing import Literal

from prsrecal.fitting.design import Shrinkage
from prsrecal.fitting.families import COX, Family
from prsrecal.models import Model
from prsrecal.models.term_classes import Term

type Method = Literal["none", "intercept", "slope", "spline", "revise", "refit"]


@dataclass(frozen=True)
class Specification:
    """The model to fit. The fields are the estimators' settings, and the defaults add nothing."""

    source: Model
    family: Family
    method: Method = "slope"
    add: tuple[Term, ...] = ()
    candidates: tuple[Term, ...] = ()
    shrinkage: Shrinkage = "own"
    firth: bool = False
    entry_level: float = 0.05
    knots: int | tuple[float, ...] | None = None
    periods: tuple[float, ...] = ()
    competing_family: Family = COX
    """The Cox family of a new competing hazard, which decides whether its baseline is smooth."""
