"""An updated linear predictor as an index plus added terms, each of which may differ by group."""

from dataclasses import dataclass
from typing import NamedTuple

from prsrecal.fitting.design import INTERCEPT, LEVEL, TermBlock
from prsrecal.fitting.nested_fits import NestedFits
from prsrecal.models.term_algebra import combine_terms
from prsrecal.models.term_classes import Term
from prsrecal.updating.method_designs import format_parameter_name
from prsrecal.updating.specification import Specification

ADDED = "added"
"""The name of the block of added terms in a hierarchical fit."""
MIN_SHRINKAGE_FACTOR = 1e-6
"""The floor that keeps the prior precision finite for a coefficient that was shrunk to 0."""


class AddedTerm(NamedTuple):
    """A new predictor, with its name in `params`."""

    name: str
    term: Term
    precision: float
    """The precision of the zero-mean normal prior that reproduces the overall fit's shrinkage."""


@dataclass(frozen=True)
class Decomposition:
    """A linear predictor as ``level + slope * index + sum of coefficient * added term``.

    Without `has_slope`, the index is an offset.
    """

    index: Term
    has_slope: bool = True
    added: tuple[AddedTerm, ...] = ()

    @property
    def added_terms(self) -> tuple[Term, ...]:
        """The terms of the new predictors that the update adds to the source model."""
        return tuple(added.term for added in self.added)

    @property
    def added_block(self) -> TermBlock:
        """The added terms as one block of a design, named `ADDED`."""
        return TermBlock(ADDED, self.added_terms, tuple(added.name for added in self.added))


def compute_prior_precision(factor: float, variance: float) -> float:
    """Return the prior precision that shrinks an estimate with this `variance` by `factor`.

    Under a zero-mean normal prior, ``factor = 1 / (1 + precision * variance)``.
    """
    return float((1 - factor) / max(factor, MIN_SHRINKAGE_FACTOR) / variance)


def decompose_predictor(spec: Specification, fits: NestedFits) -> Decomposition:
    """Split the linear predictor of `fits` into an index and the new predictors.

    If `spec` fits only an intercept or one slope, the index is the source's linear predictor.
    Otherwise it is the updated linear predictor without the new predictors.
    The index is the one term to which a slope by group or context applies.
    """
    if not fits.design.has_block(LEVEL):
        return Decomposition(spec.source.lp)
    matrix, full, final = fits.matrix, fits.full, fits.final
    new_columns = [name for block in fits.design.blocks if block.is_new for name in block.columns]
    added = {}
    for column in new_columns:
        if column in full.estimated:
            j, term = matrix.position[column], matrix.terms[column]
            factor = fits.shrunk.factors[column] if fits.shrunk else 1.0
            precision = compute_prior_precision(factor, full.covariance[j, j])
            added[column] = AddedTerm(format_parameter_name(term), term, precision)
    index = spec.source.lp
    if spec.method not in ("intercept", "slope") or spec.periods:
        weighted_terms = [
            (final.get_value(column), matrix.terms[column])
            for column in matrix.columns
            if column not in added and matrix.position[column] in final.active
        ]
        index = combine_terms(final.get_value(INTERCEPT), weighted_terms)
    return Decomposition(index, spec.method != "intercept", tuple(added.values()))
