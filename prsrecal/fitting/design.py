"""The design of a regression: an offset, and named blocks of terms with their shrinkage rules."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from prsrecal.models.term_classes import Term

LEVEL = "level"
"""The block of the family's own parameters: an intercept, with a shape, or a Cox baseline."""
INDEX = "index"
"""The block of the source's linear predictor. Its coefficient is the calibration slope."""
INTERCEPT, SHAPE = "intercept", "shape"

type Role = Literal["recalibration", "extension", "candidate"]
type Shrinkage = Literal["own", "common"] | float | None


@dataclass(frozen=True)
class TermBlock:
    """A named set of terms that enter or leave a model together."""

    name: str
    terms: tuple[Term, ...] = ()
    labels: tuple[str, ...] = ()
    """The name of each term in error messages."""
    role: Role = "recalibration"
    """An "extension" is always added to the recalibrated model, and a "candidate" only if forward
    selection chooses it."""
    shrinkage: Shrinkage = None
    """The rule for an extension or candidate: None, a fixed factor, "common" for one factor
    estimated for all such blocks, or "own" for a separate factor if the block's effect is
    significant (see `penalties/shrinkage.py`)."""
    is_new: bool = False
    """Whether the block is a predictor that the source model lacks."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the block's columns in a model matrix, one per term."""
        return make_column_names(self.name, len(self.terms))


def make_column_names(block_name: str, column_count: int) -> tuple[str, ...]:
    """Return `column_count` names derived from `block_name`, or that name for one column."""
    return (
        (block_name,)
        if column_count == 1
        else tuple(f"{block_name} #{k + 1}" for k in range(column_count))
    )


def build_index_block(index: Term) -> TermBlock:
    """Build the block whose only term is `index`, the source model's linear predictor."""
    return TermBlock(INDEX, (index,), ("The source's linear predictor",))


class Coefficient(NamedTuple):
    """A row of `result.params`: a weighted sum of the fitted columns' coefficients."""

    name: str
    column: str
    """The coefficient is reported only if this column is estimated."""
    weights: Mapping[str, float]

    @classmethod
    def from_column(cls, name: str, column: str) -> Coefficient:
        """Report the coefficient of `column`, unchanged, under `name`."""
        return cls(name, column, {column: 1.0})


@dataclass(frozen=True)
class Design:
    """The regression that an updating method fits. With no `LEVEL` block, nothing is estimated."""

    blocks: tuple[TermBlock, ...]
    reported: tuple[Coefficient, ...]
    offset: str | None = None
    """The block whose coefficient is held at 1."""
    firth: bool = False
    entry_level: float = 0.05
    """The p-value below which forward selection adds a candidate."""
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()

    def get_free_block_names(self, *roles: Role) -> list[str]:
        """Return the names of the blocks that have one of `roles`, excluding the offset."""
        return [
            block.name for block in self.blocks if block.role in roles and block.name != self.offset
        ]

    def has_block(self, name: str) -> bool:
        """Return whether the design has a block called `name`."""
        return any(block.name == name for block in self.blocks)
