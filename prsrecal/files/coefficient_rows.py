"""Build one model from the rows of a table of coefficients."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from prsrecal import terms
from prsrecal._core.categorical import format_level
from prsrecal._core.column_names import normalize_column_name
from prsrecal._core.exceptions import InputError, require
from prsrecal.models import BinaryModel, Model, SurvivalModel
from prsrecal.models.baseline_curves import PiecewiseBaseline, WeibullBaseline
from prsrecal.models.formula import parse_formula
from prsrecal.models.ratio_detection import reject_reference_ratio
from prsrecal.models.term_algebra import multiply_terms
from prsrecal.models.term_classes import Column, Indicator, Product, Term
from prsrecal.updating.population.scale_factors import rescale

type CoefficientRow = dict[str, Any]
"""The non-empty cells of one row, by column: ``term``, ``coefficient``, ``level`` and so on."""
type _Constants = dict[str, dict[Any, float]]
"""The value of each constant, by name and then by time. The time is None except in a baseline."""

TRANSFORM_COLUMNS = ("above", "up_to", "power", "centre")
"""The optional columns that transform a row's term."""
_BASELINE_NAMES = ("baseline_survival", "cumulative_hazard")
_CONSTANT_NAMES = (
    *(*_BASELINE_NAMES, "intercept", "weibull_rate", "weibull_shape"),
    *("mean", "scale1", "scale2", "subdistribution"),
)
"""The entries of the ``term`` column that give a constant of the model, and not a predictor."""
_CONSTANT_BY_KEY = {normalize_column_name(name): name for name in _CONSTANT_NAMES} | {
    "(intercept)": "intercept"
}


def is_constant_name(name: str) -> bool:
    """Return whether `name`, in a coefficient table, is a model constant and not a predictor.

    Examples are ``intercept``, ``baseline_survival`` and ``mean``.
    """
    return normalize_column_name(name) in _CONSTANT_BY_KEY


def build_model_from_rows(
    rows: list[CoefficientRow], all_groups_rows: list[CoefficientRow], is_survival: bool
) -> Model:
    """Build the model of one subgroup, such as women, from its `rows` of a coefficient table.

    `all_groups_rows` has the rows of every subgroup, which supply the shared category levels and
    transforms. `is_survival` selects the model's class if the rows have no intercept or baseline.
    """
    term_parser = _RowTermParser(
        row for row in all_groups_rows if not is_constant_name(row["term"])
    )
    constants: _Constants = {}
    coefficients: dict[Any, float] = {}
    level_coefficients: dict[str, dict[str, float]] = {}
    for row in rows:
        unused_cells = dict(row)
        name, value = unused_cells.pop("term"), unused_cells.pop("coefficient")
        target: dict[Any, Any]
        if constant := _CONSTANT_BY_KEY.get(normalize_column_name(name)):
            target, target_key = constants.setdefault(constant, {}), unused_cells.pop("time", None)
            require(
                (constant in _BASELINE_NAMES) == (target_key is not None),
                f"A baseline's rows need a time, and no others. The row of {name!r} has "
                f"time={target_key}.",
            )
        elif isinstance(term := term_parser.parse_term(name, unused_cells), Indicator):
            target, target_key = level_coefficients.setdefault(term.column, {}), term.level
        else:
            target, target_key = coefficients, _find_equivalent_term(term, coefficients)
        require(
            not unused_cells,
            f"The row of {name!r} cannot take {' or '.join(unused_cells)}. Leave that empty.",
        )
        require(target_key not in target, f"{name!r} has two rows for the same term. Keep one.")
        target[target_key] = value
    if len(all_groups_rows) > len(rows):  # A coefficient of 0 marks another group's term.
        coefficients = {term: value for term, value in coefficients.items() if value}
    reject_reference_ratio({**coefficients, **level_coefficients})
    categorical_effects = {
        column: dict.fromkeys(term_parser.levels_by_column[column], 0.0) | values
        for column, values in level_coefficients.items()
    }
    linear_predictor = terms.linear({terms.linear(coefficients): 1.0, **categorical_effects})
    return _assemble_model(linear_predictor, constants, is_survival)


def _find_equivalent_term(term: Term, known_terms: Iterable[Term]) -> Term:
    """Return the interaction in `known_terms` with the same factors as `term`, or else `term`.

    This identifies ``a * b`` with ``b * a``.
    """
    if not isinstance(term, Product):
        return term
    factors = _list_sorted_factors(term)
    return next((known for known in known_terms if _list_sorted_factors(known) == factors), term)


def _list_sorted_factors(term: Term) -> list[str]:
    """Return the sorted reprs of the factors of `term`, which identify a product in any order."""
    return sorted(map(repr, term.terms if isinstance(term, Product) else [term]))


class _RowTermParser:
    """A parser of each row's term, which uses what all the rows declare about its columns."""

    def __init__(self, rows: Iterable[CoefficientRow]) -> None:
        """Collect from `rows` each categorical column's levels and each column's main effects."""
        self.levels_by_column: dict[str, list[str]] = {}
        self._main_effect_rows: dict[str, list[CoefficientRow]] = {}
        for row in rows:
            term = parse_formula(row["term"])[0]
            for node in term.iter_subterms():
                if isinstance(node, Indicator):
                    self._add_level(node.column, node.level)
            if isinstance(term, Column):
                self._main_effect_rows.setdefault(term.column, []).append(row)
                if "level" in row:
                    self._add_level(term.column, format_level(row["level"]))

    def _add_level(self, column: str, level: str) -> None:
        """Append `level` to the levels of `column`, unless it is already there."""
        levels = self.levels_by_column.setdefault(column, [])
        if level not in levels:
            levels.append(level)

    def _build_indicator(self, column: str, level: str) -> Indicator:
        """Return the indicator that `column` equals `level`. The table must list another level."""
        require(
            len(self.levels_by_column[column]) > 1,
            f"List every level of {column!r}, with a coefficient of 0 for the reference.",
        )
        return Indicator(column, level, tuple(self.levels_by_column[column]))

    def parse_term(self, name: str, cells: CoefficientRow) -> Term:
        """Return the model term of one row of a coefficient table, whose formula is `name`.

        `cells` holds the row's other entries. Its category level and transforms (above, up_to,
        power, centre) are applied to the term, and those that are used are removed from `cells`.
        """
        term, *other_terms = parse_formula(name, self._build_indicator)
        require(
            not other_terms,
            f"{name} has several coefficients. Give a row to its column, and one each to "
            "rcs1(...), rcs2(...) and so on.",
        )
        if isinstance(term, Product):
            self._reject_ambiguous_transforms(name, term, cells)
            return self._apply_level_to_product(name, term, cells)
        if isinstance(term, Column) and "level" in cells:
            term = self._build_indicator(term.column, format_level(cells.pop("level")))
        if "above" in cells or "up_to" in cells:
            return terms.between(term, cells.pop("above", None), cells.pop("up_to", None))
        if "power" in cells:
            term = terms.power(term, cells.pop("power"))
        return terms.linear({term: 1.0}, -cells.pop("centre")) if "centre" in cells else term

    def _reject_ambiguous_transforms(
        self, name: str, product: Product, cells: CoefficientRow
    ) -> None:
        """Raise `InputError` if it is unclear how a transform applies to the interaction `product`.

        `name` is its formula, and `cells` is its row of the coefficient table. A transform in that
        row could apply to the product or to each factor. A centre or a power in a factor's
        main-effect row may or may not apply in the interaction.
        """
        remedy = "Write it out in the term, as in ln(age) * ln(chol) or (age - 60) * (sbp - 120)."
        if transforms := [transform for transform in TRANSFORM_COLUMNS if transform in cells]:
            raise InputError(
                f"The {transforms[0]} of {name!r} could be that of the product or of each factor. "
                + remedy
            )
        for column in _list_column_factors(product):
            rows = [row for row in self._main_effect_rows.get(column, ()) if "level" not in row]
            is_centred = any(row.get("centre") for row in rows)
            has_only_powers = bool(rows) and all(row.get("power", 1) != 1 for row in rows)
            require(
                not is_centred and not has_only_powers,
                f"{column!r} has a {'centre' if is_centred else 'power'} in its own row, which may "
                f"or may not apply in {name!r}. Empty that cell. {remedy}",
            )

    def _apply_level_to_product(self, name: str, product: Product, cells: CoefficientRow) -> Term:
        """Replace any categorical factor of the interaction `product` by a level's indicator.

        The level is taken, and removed, from `cells`, the interaction's row of the coefficient
        table. `name` is its formula, for messages.
        """
        categorical_columns = [
            column for column in _list_column_factors(product) if column in self.levels_by_column
        ]
        if "level" not in cells and not categorical_columns:
            return product
        require(
            "level" in cells and len(categorical_columns) == 1,
            f"Say which level of which column {name!r} is for, as in age * smoking[current].",
        )
        (column,) = categorical_columns
        indicator = self._build_indicator(column, format_level(cells.pop("level")))
        return multiply_terms(
            indicator if factor == Column(column) else factor for factor in product.terms
        )


def _list_column_factors(product: Product) -> list[str]:
    """Return the names of the factors of `product` that are untransformed columns."""
    return [factor.column for factor in product.terms if isinstance(factor, Column)]


def _assemble_model(linear_predictor: Term, constants: _Constants, is_survival: bool) -> Model:
    """Build a risk model from `linear_predictor` and a coefficient table's `constants`.

    The constants are the intercept or baseline hazard, and any mean, scale factors or Fine-Gray
    flag; some are removed from the dict. With no intercept or baseline, the model only ranks
    people, and `is_survival` selects its class.
    """

    def take_constant(name: str, default: float) -> float:
        """Pop the model constant `name`, such as the intercept, or return `default` if absent."""
        return constants.pop(name, {None: default})[None]

    require(("scale1" in constants) == ("scale2" in constants), "Give both scale1 and scale2.")
    scale_factors = None
    if "scale1" in constants:
        scale_factors = take_constant("scale1", 0), take_constant("scale2", 1)
    subdistribution = take_constant("subdistribution", 0)
    require(
        subdistribution in (0, 1),
        f"subdistribution is 1 for a Fine-Gray model, and otherwise 0; got {subdistribution:g}.",
    )
    # Subtracting from 0 avoids a negative zero in the saved model.
    centred = terms.linear({linear_predictor: 1.0}, 0 - take_constant("mean", 0))
    coefs = {centred: 1.0}
    model: Model
    match sorted(constants):
        case [] if is_survival or subdistribution:
            model = SurvivalModel(centred)
        case []:
            model = BinaryModel.from_score(centred)
        case ["intercept"]:
            model = BinaryModel.from_coefficients(coefs, take_constant("intercept", 0))
        case ["weibull_rate", "weibull_shape"]:
            rate, shape = take_constant("weibull_rate", 1), take_constant("weibull_shape", 1)
            model = SurvivalModel.from_coefficients(coefs, WeibullBaseline(rate, shape))
        case ["cumulative_hazard"]:
            times, hazards = zip(*sorted(constants["cumulative_hazard"].items()), strict=True)
            model = SurvivalModel.from_coefficients(coefs, PiecewiseBaseline(times, hazards))
        case ["baseline_survival"]:
            survival = constants["baseline_survival"]
            model = SurvivalModel.from_coefficients(coefs, baseline_survival=survival)
        case names:
            raise InputError(
                f"A model cannot be made with {' and '.join(names)}. Give an intercept, or "
                "baseline_survival, or cumulative_hazard, or weibull_rate with weibull_shape."
            )
    model = replace(model, subdistribution=bool(subdistribution))
    return model if scale_factors is None else rescale(model, scale_factors)
