"""Parse terms from text such as ``ln(age) * smoking[current]``.

formulaic parses the text, which is never run. The operators are those of arithmetic, so ``a * b``
is the product alone.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any

from prsrecal._core.exceptions import InputError, require
from prsrecal.models.term_algebra import combine_terms, multiply_terms
from prsrecal.models.term_classes import (
    Between,
    Clip,
    Column,
    Indicator,
    Linear,
    Link,
    Power,
    Spline,
    Term,
)

type IndicatorFactory = Callable[[str, str], Indicator]
"""A function that builds an `Indicator`, with all its levels, from a column and one level."""
MAX_LENGTH = 300
"""The maximum number of characters in a formula, which bounds the parser's work."""
_FUNCTIONS = "ln|log|log2|log10|sqrt|logit|min|max|rcs[0-9]*|I"
_FORMULA_SYNTAX = re.compile(
    rf"[*^`<>]|\b(?:{_FUNCTIONS})\(|\w\[.+\]|^\(.*\)|:(?!\d)|\s[-+/]\s|[a-z)]/[\d.]+\s*$"
    r"|[a-z)]\s*[-+/]\s*[\d.]+\s*\)"
)
"""Matches syntax that occurs in a formula but not in an ordinary column name."""
_ASCII_OPERATORS = {"²": "^2", "³": "^3", "×": "*", "−": "-", "≥": ">=", "≤": "<="}
_PRECEDENCE = {",": 0, ";": 0, "<": 1, "<=": 1, ">": 1, ">=": 1, "+": 2, "-": 2}
_PRECEDENCE |= {"*": 3, ":": 3, "/": 3, "^": 5, "**": 5}
_POWER_OPERATORS = ("^", "**")


def is_formula(text: str) -> bool:
    """Return whether `text` is a formula rather than a column name.

    ``ldl-c``, ``21001-0.0`` and ``age at entry`` are column names.
    """
    return bool(_FORMULA_SYNTAX.search(_normalise_notation(text)))


def _normalise_notation(text: str) -> str:
    """Lowercase the function names in `text`, and convert typographic operators to ASCII.

    Operators are left unchanged if `text` contains a unit such as kg/m².
    """
    text = re.sub(r"(?i)\b(ln|log|sqrt)\(", lambda name: name[0].lower(), text)
    return text if "/m²" in text else text.translate(str.maketrans(_ASCII_OPERATORS))


def _build_placeholder_indicator(column: str, level: str) -> Indicator:
    """Build an indicator with `level` as the only level of `column`, before the data are read."""
    return Indicator(column, level, (level,))


def parse_formula(
    text: str, build_indicator: IndicatorFactory = _build_placeholder_indicator
) -> tuple[Term, ...]:
    """Parse the formula `text` into one term, or into several if it has a complete spline basis.

    `build_indicator` resolves ``column[level]``. The default suffices to list a formula's columns.
    """
    names = [factor.strip() for factor in text.split("*")]
    if all(name and not is_formula(name) and _parse_number(name) is None for name in names):
        return (multiply_terms(map(Column, names)),)
    try:
        require(len(text) <= MAX_LENGTH, f"It is longer than {MAX_LENGTH} characters.")
        tree = _parse_syntax_tree(_normalise_notation(text))
        terms = _TermBuilder(build_indicator).build_terms(tree)
        require(all(term.columns for term in terms), "It names no column.")
        is_sum = getattr(tree, "operator", None) and tree.operator.symbol == "+"
        require(
            not (is_sum and isinstance(terms[0], Linear) and len(terms[0].terms) > 1),
            "Give each predictor on its own or, for one term that is their sum, write I(a + b).",
        )
    except InputError as error:
        raise InputError(
            t"Cannot read the term {text[:MAX_LENGTH]!r}. {error.message} If it is a column's "
            t"name, put it in `backticks`.",
        ) from None
    return terms


@cache
def _build_operator_resolver() -> Any:
    """Build the formulaic resolver for arithmetic operators, importing formulaic on first use."""
    from formulaic.parser.types import Operator, OperatorResolver

    class ArithmeticResolver(OperatorResolver):
        """A resolver with arithmetic precedence. ``~`` and ``!`` stand for an inner minus."""

        @property
        def operators(self) -> list[Operator]:
            """The unary and binary operators that a formula may contain."""
            return [
                Operator("-", arity=1, precedence=2, fixity="prefix", associativity="right"),
                Operator("~", arity=1, precedence=4, fixity="prefix", associativity="right"),
                Operator("!", arity=1, precedence=6, fixity="prefix", associativity="right"),
                *(
                    Operator(
                        symbol,
                        arity=2,
                        precedence=precedence,
                        associativity="right" if symbol in _POWER_OPERATORS else "left",
                    )
                    for symbol, precedence in _PRECEDENCE.items()
                ),
            ]

        def resolve(self, token: Any) -> Any:
            """Yield the candidate operators for each symbol in the formula `token`, such as ``*-``.

            A trailing minus is split off as a negation. In ``x^-2`` it binds more tightly than the
            power, and in ``a * -b^2`` less tightly.
            """
            symbol = token.token
            negated = symbol.endswith("-") and len(symbol) > 1
            require(not {"~", "!"} & set(symbol), "Check its operators and brackets.")
            minus = "!" if symbol[:-1] in _POWER_OPERATORS else "~"
            for operator_symbol in (symbol[:-1], minus) if negated else (symbol,):
                yield self._resolve(token, operator_symbol)

    return ArithmeticResolver()


def _parse_syntax_tree(text: str) -> Any:
    """Parse `text` into a formulaic syntax tree, or raise `InputError` if it is malformed."""
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos import tokenize, tokens_to_ast

    try:
        tree = tokens_to_ast(tokenize(text), _build_operator_resolver())
    except FormulaicError, AttributeError, IndexError:
        tree = None
    require(tree is not None, "Check its operators and brackets.")
    return tree


def _parse_number(text: str) -> float | None:
    """Parse `text` as an unsigned decimal number, or return None if it is not one."""
    return float(text) if re.fullmatch(r"\d+\.?\d*|\.\d+", text) else None


def _get_constant(term: Term) -> float:
    """Return the value of the constant `term`, or raise `InputError` if it is not a constant."""
    require(isinstance(term, Linear) and not term.terms, f"Expected a number instead of {term}.")
    assert isinstance(term, Linear)
    return term.intercept


def _sum_terms(*pairs: tuple[float, Term]) -> Term:
    """Sum the (coefficient, term) `pairs`, and unwrap a result that is ``1 * term``."""
    total = combine_terms(0.0, pairs)
    require(
        all(map(math.isfinite, (total.intercept, *total.coefficients))),
        "A coefficient is not finite.",
    )
    return total.terms[0] if (total.intercept, total.coefficients) == (0, (1,)) else total


class _TermBuilder:
    """A converter from syntax trees to terms. A number becomes a `Linear` with no terms."""

    def __init__(self, build_indicator: IndicatorFactory) -> None:
        self.build_indicator = build_indicator

    def build_terms(self, node: Any) -> tuple[Term, ...]:
        """Build the terms of the syntax tree `node`. A spline basis gives several."""
        if not hasattr(node, "operator"):
            return self._convert_token(node.token, node.kind.value)
        symbol, operands = (
            node.operator.symbol,
            [self.build_terms(operand) for operand in node.args],
        )
        require(symbol not in ",;", "Give one term at a time.")
        has_spline_basis = max(map(len, operands)) > 1
        require(symbol in "*:" or not has_spline_basis, "A whole spline can only be multiplied.")
        return tuple(_apply_operator(symbol, *operand) for operand in product(*operands))

    def _convert_token(self, text: str, kind: str) -> tuple[Term, ...]:
        """Convert the token `text`, of formulaic's token type `kind`, to terms.

        The token is a column name, a number, ``column[level]`` or a function call.
        """
        if kind == "name":
            return (Column(text),)
        if (value := _parse_number(text)) is not None:
            return (Linear(value),)
        if level := re.fullmatch(r"([\w.]+)\[([^][]+)\]", text):
            return (self.build_indicator(level[1], level[2].strip(" '\"")),)
        call = re.fullmatch(rf"({_FUNCTIONS})\((.*)\)", text)
        require(call, f"{text} is unknown. The functions are ln, log10, sqrt, min, max and rcs.")
        assert call is not None
        argument, *constants = self._iter_arguments(_parse_syntax_tree(call[2]))
        return _apply_function(
            call[1], argument, [_get_constant(constant) for constant in constants]
        )

    def _iter_arguments(self, node: Any) -> Iterator[Term]:
        """Yield one term for each comma- or semicolon-separated argument in the tree `node`."""
        if hasattr(node, "operator") and node.operator.symbol in ",;":
            for child in node.args:
                yield from self._iter_arguments(child)
        else:
            term, *extra_terms = self.build_terms(node)
            require(not extra_terms, "A whole spline can only be multiplied.")
            yield term


def _apply_operator(symbol: str, left: Term, right: Term | None = None) -> Term:
    """Build the term ``left symbol right``, or ``-left`` if `right` is None."""
    if right is None:
        return _sum_terms((-1.0, left))
    match symbol:
        case "+" | "-":
            return _sum_terms((1.0, left), (1.0 if symbol == "+" else -1.0, right))
        case "*" | ":" if left.columns and right.columns:
            return multiply_terms([left, right])
        case "*" | ":":
            return _sum_terms(
                (_get_constant(right), left) if left.columns else (_get_constant(left), right)
            )
        case "/" if right.columns:
            return _apply_operator("*", left, Power(right, -1.0))
        case "/":
            require(_get_constant(right), "It divides by 0.")
            return _sum_terms((1 / _get_constant(right), left))
        case "^" | "**":
            require(_get_constant(right), "For the logarithm, write ln(x).")
            return Power(left, _get_constant(right))
    limits = (_get_constant(right), None) if symbol[0] == ">" else (None, _get_constant(right))
    return Between(left, *limits, includes="lower" if symbol in (">=", "<") else "upper")


def _apply_function(name: str, argument: Term, constants: Sequence[float]) -> tuple[Term, ...]:
    """Build the terms for the function `name` applied to `argument` and numeric `constants`.

    ``rcs`` gives a complete restricted cubic spline basis, and ``rcsN`` its Nth nonlinear term.
    """
    if name.startswith("rcs"):
        knots = tuple(constants)
        if name == "rcs":
            return argument, *(
                Spline(argument, knots, index) for index in range(max(len(knots) - 2, 1))
            )
        return (Spline(argument, knots, int(name[3:]) - 1),)
    if name in ("min", "max"):
        require(len(constants) == 1, f"{name} takes one term, then a number.")
    else:
        require(not constants, f"{name} takes one term.")
    match name:
        case "I":
            return (argument,)
        case "min":
            return (Clip(argument, None, constants[0]),)
        case "max":
            return (Clip(argument, constants[0], None),)
        case "sqrt":
            return (Power(argument, 0.5),)
        case "logit":
            return (Link(argument, "risk", "logit"),)
    base = float(name[3:] or math.e)
    return (_sum_terms((1 / math.log(base), Power(argument, 0.0))),)
