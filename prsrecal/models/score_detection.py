"""Distinguish polygenic scores from clinical terms."""

from collections.abc import Iterable

from prsrecal._core.column_names import is_polygenic_score_name
from prsrecal.models.term_algebra import flatten_term
from prsrecal.models.term_classes import Adjusted, Column, Link, Term


def find_polygenic_scores(terms: Iterable[Term]) -> list[Term]:
    """Find the subterms of `terms` that are ancestry-adjusted or named like a polygenic score."""
    scores: list[Term] = []
    for term in terms:
        if isinstance(term, Adjusted) or (
            isinstance(term, Column) and is_polygenic_score_name(term.column)
        ):
            scores.append(term)
        elif not isinstance(term, Link):  # a Link contains a risk, regardless of the column name
            scores += find_polygenic_scores(term.get_children())
    return list(dict.fromkeys(scores))


def is_raw_score(lp: Term, has_risks: bool) -> bool:
    """Return whether a model is a single score that ranks people but gives no probabilities.

    That is so if `has_risks` is False and the linear predictor `lp` has a single term.
    """
    return not has_risks and len(flatten_term(lp).terms) == 1


def find_model_scores(lp: Term, has_risks: bool) -> list[Term]:
    """Return the terms of the linear predictor `lp` that are treated as polygenic scores.

    If the model gives no probabilities (`has_risks` is False) and has a single term, that is the
    result. Otherwise it is the terms that are ancestry-adjusted or named like a polygenic score.
    """
    return (
        list(flatten_term(lp).terms) if is_raw_score(lp, has_risks) else find_polygenic_scores([lp])
    )
