"""The flags that impute missing predictors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import prsrecal as pr
from prsrecal.cli.command import (
    define_option,
    drop_unset_options,
    print_to_stderr,
    reject_options,
    split_option_values,
)

_PANEL = "Missing predictors"


@dataclass(frozen=True)
class ImputationOptions:
    """The flags that request multiple imputation, or identify copies that are already imputed."""

    impute: Annotated[
        int | None, define_option(_PANEL, "Impute them M times, as 20, and pool the results.", "M")
    ] = None
    auxiliary: Annotated[
        list[str] | None, define_option(_PANEL, "Further columns to impute from.", "COLS")
    ] = None
    imputations: Annotated[
        str | None,
        define_option(_PANEL, "Numbers the imputed copies in the first file, as .imp.", "COL"),
    ] = None

    def __post_init__(self) -> None:
        """Reject flags that would have no effect."""
        if self.impute is None:
            reject_options("without --impute", auxiliary=self.auxiliary)
        else:
            reject_options("with --impute", imputations=self.imputations)

    def split_imputed_copies(self, table: Any) -> Any:
        """Return `table`, split into its imputed copies if ``--imputations`` is set."""
        return pr.Imputed(table, self.imputations) if self.imputations else table

    def impute_if_requested(
        self, data: Any, columns: Sequence[str], outcome: Any, **resampling: Any
    ) -> Any:
        """Impute `columns` of `data` if ``--impute`` is set, or return `data` unchanged.

        `outcome` and `resampling` (``seed``, ``n_jobs``) are passed to `prsrecal.impute`.
        """
        if self.impute is None:
            return data
        from prsrecal._core.parallel import resolve_seed

        options = drop_unset_options(**resampling)
        options["seed"] = resolve_seed(options.get("seed"))
        print_to_stderr(f"Imputing {self.impute} times, with seed {options['seed']}")
        return pr.impute(
            data, [*columns, *split_option_values(self.auxiliary)], outcome, self.impute, **options
        )
