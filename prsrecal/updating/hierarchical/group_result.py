"""A result by group: its tables, and how they are pooled over imputed copies."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from prsrecal.display.tables import EstimateColumns, TableSchema
from prsrecal.inference.imputation_pooling import pool_tables
from prsrecal.updating.result import Result
from prsrecal.updating.result_pooling import POOL, average_by_key


def _list_coefficients(groups: pd.DataFrame) -> list[str]:
    """Return the names of the coefficients that the table `groups` has."""
    return [name for name in groups if f"raw_{name}_upper" in groups]


def _pool_group_tables(copies: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Pool the `groups` tables of imputed `copies`, for the groups that any copy has.

    A group is flagged if at least half of the copies that have it flag it.
    """
    names = [prefix + name for name in _list_coefficients(copies[0]) for prefix in ("", "raw_")]
    estimates = (EstimateColumns(n, f"{n}_lower", f"{n}_upper", f"{n}_se") for n in names)
    schema = TableSchema(estimates=tuple(estimates))
    groups = pool_tables(copies, schema)
    # Counts are averaged over the copies that have the group, so the schema does not declare them.
    groups[["n", "events"]] = groups[["n", "events"]].round().astype(int)
    return groups.assign(flagged=groups["flagged"] >= 0.5)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GroupResult(Result):
    """A result with coefficients by group. `params` is indexed by group and name.

    Attributes
    ----------
    groups : DataFrame
        A row per group: ``n``, ``events``; the ``intercept``, the ``slope`` and each added term's
        effect, in use and (as ``raw_slope`` and so on) in the group alone, each with ``_se``,
        ``_lower`` and ``_upper``; ``borrowed``, the fraction of its level that comes from other
        groups; ``flagged``, if it could not be fitted alone; and ``source_oe_ratio``
        (``source_oe_events`` with no horizon) or, for a raw score, its ``ratio_per_sd`` there.
    spread : dict
        The SD between groups of the level at the cohort's means, the slope and each added effect.
    """

    groups: pd.DataFrame = field(metadata={POOL: _pool_group_tables})
    spread: dict[str, float] = field(metadata={POOL: average_by_key})

    @property
    def varying(self) -> list[str]:
        """The names of the coefficients that vary by group."""
        return _list_coefficients(self.groups)
