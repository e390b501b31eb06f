"""Centre influence values within the strata of a survey."""

from dataclasses import dataclass

import numpy as np

from prsrecal._core.arrays import Array


@dataclass(frozen=True)
class SurveyDesign:
    """The numbers of primary sampling units (clusters, or else people) in a full survey sample."""

    counts: Array
    """The number of units in each stratum."""

    @classmethod
    def from_codes(cls, strata: Array, clusters: Array | None) -> SurveyDesign:
        """Build the design by counting the primary sampling units in each survey stratum.

        `strata` and `clusters` have one code per row. If `clusters` is None, each row is a unit.
        """
        if clusters is not None:
            strata = strata[np.unique(clusters, return_index=True)[1]]
        return cls(np.bincount(strata))

    def centre_unit_totals(
        self, influence: Array, strata: Array, units: Array | None
    ) -> tuple[Array, Array, int]:
        """Sum influence values by primary sampling unit, and centre the totals within strata.

        `influence` has shape (k statistics, n rows). `strata` and `units` have one code per row; if
        `units` is None, each row is a unit.

        Return the totals (k, units), scaled by ``sqrt(m / (m - 1))`` in a stratum of m units; the
        extra covariance (k, k) from units outside a subgroup, whose totals are 0; and the design's
        df. A stratum's only unit is centred at 0, as by R's ``survey.lonely.psu = "adjust"``.
        """
        if units is not None:
            _, first_rows, codes = np.unique(units, return_index=True, return_inverse=True)
            influence = np.array([np.bincount(codes, row) for row in influence])
            strata = strata[first_rows]
        counts, subgroup_counts = self.counts, np.bincount(strata, minlength=len(self.counts))
        sums = np.array([np.bincount(strata, row, len(counts)) for row in influence])
        means = sums * (counts > 1) / np.maximum(counts, 1)
        bessel = counts / np.maximum(counts - 1, 1)
        centred = (influence - means[:, strata]) * np.sqrt(bessel)[strata]
        extra_covariance = (means * np.maximum(counts - subgroup_counts, 0) * bessel) @ means.T
        return centred, extra_covariance, max(int((counts[subgroup_counts > 0] - 1).sum()), 1)
