"""Select the rows of a table that may be published, for each structure of its counts.

A row with a small count is hidden (primary suppression), and so are enough other rows that no small
count follows by subtraction from a published total (secondary suppression). Unless stated
otherwise, `counts` has the columns ``n`` and ``events``, and the result has one boolean per row.
"""

import numpy as np
import pandas as pd

from prsrecal._core.arrays import Array
from prsrecal.display.disclosure import DisclosureRule


def select_groups(
    counts: pd.DataFrame, rule: DisclosureRule, is_eligible: Array | bool = True
) -> Array:
    """Return a mask of the disjoint groups that may be published beside their published total.

    `counts` has one row per group, with its people ``n`` and ``events``. A group is hidden if it
    has too few events or non-events for `rule`, or is false in `is_eligible`. The hidden groups'
    total follows by subtraction, so the smallest other groups are hidden too until `rule` allows
    that total.
    """
    people, events = counts["n"].to_numpy(), counts["events"].to_numpy()
    is_visible = np.array(rule.allows_measures(people, events) & is_eligible, dtype=bool)
    for row in np.argsort(people, kind="stable"):
        if is_visible.all() or rule.allows_measures(
            people[~is_visible].sum(), events[~is_visible].sum()
        ):
            break
        is_visible[row] = False
    return is_visible


def pad_single_counts(values: Array, rule: DisclosureRule) -> pd.DataFrame:
    """Convert counts that have no split by outcome to a table that `select_groups` accepts.

    ``events`` is `values`, and ``n`` is ``values + rule.min_count``. The dummy non-events always
    pass the disclosure `rule`, so only `values` decide which rows are hidden.
    """
    return pd.DataFrame({"n": values + rule.min_count, "events": values})


def select_parts(part_counts: Array, total: int, rule: DisclosureRule) -> Array:
    """Return a mask of the `part_counts` that may be published beside their published `total`.

    The parts and an unlisted remainder add up to `total`. Parts are hidden until no count that
    `rule` forbids is shown or follows by subtraction. A zero is always shown.
    """
    values = np.append(part_counts, total - part_counts.sum())
    is_visible, is_occupied = np.ones(len(values), dtype=bool), values > 0
    is_visible[is_occupied] = select_groups(pad_single_counts(values[is_occupied], rule), rule)
    return is_visible[:-1]


def select_cumulative_rows(counts: pd.DataFrame, rule: DisclosureRule) -> Array:
    """Return a mask of the rows of cumulative event counts that may be published under `rule`.

    `counts` has the people ``n`` and the cumulative ``events``. Rows are hidden so that the
    increment between two published rows is 0 or at least `min_count`. A row with too few events or
    non-events is hidden too.
    """
    people, events = counts["n"].to_numpy(), counts["events"].to_numpy()
    run_indices = rule.merge_into_runs(np.diff(events, prepend=0), allow_zero=True)
    is_last_in_run = np.diff(run_indices, append=-1) != 0
    return is_last_in_run & rule.allows_measures(people, events)


def select_cross_table_cells(counts: pd.DataFrame, rule: DisclosureRule) -> Array:
    """Return a mask of the cells of a contingency table that may be published beside its margins.

    `counts` has one row per cell, with its people ``n`` and ``events``, and one index level per
    classifying variable. Cells are hidden until no chain of subtractions from the marginal totals
    gives a count that `rule` forbids.
    """
    is_visible, rows = select_groups(counts, rule), np.arange(len(counts))
    while is_visible.any() and not is_cross_table_protected(counts, is_visible, rule):
        visible_count = is_visible.sum()
        for level_codes in map(np.asarray, counts.index.codes):
            for code in np.unique(level_codes):
                in_margin = level_codes == code
                is_visible[in_margin] = select_groups(
                    counts[in_margin], rule, is_visible[in_margin]
                )
        if is_visible.sum() == visible_count:
            # Hide the smallest cell that is sufficient alone or, if none is, the smallest cell.
            candidates = [row for row in np.argsort(counts["n"].to_numpy()) if is_visible[row]]
            sufficient = (
                row
                for row in candidates
                if is_cross_table_protected(counts, is_visible & (rows != row), rule)
            )
            is_visible[next(sufficient, candidates[0])] = False
    return is_visible


def is_cross_table_protected(counts: pd.DataFrame, is_visible: Array, rule: DisclosureRule) -> bool:
    """Return whether no hidden small count of a contingency table follows from what is published.

    `counts` has one row per cell, with its people ``n`` and ``events``. The marginal totals and the
    cells that are true in `is_visible` are published. Every hidden cell that they determine, and
    each margin's sum of the other hidden cells, must pass `rule`.

    With M the (margins, hidden cells) indicator matrix, a hidden cell is determined if its diagonal
    entry in the projection ``pinv(M) @ M`` is 1.
    """
    people, events = (counts[name].to_numpy()[~is_visible] for name in ("n", "events"))
    hidden_codes = [np.asarray(codes)[~is_visible] for codes in counts.index.codes]
    margins = np.vstack([codes == np.unique(codes)[:, None] for codes in hidden_codes]).astype(
        float
    )
    is_determined = np.isclose((np.linalg.pinv(margins) @ margins).diagonal(), 1)
    known_sums = np.vstack([np.eye(len(people))[is_determined], margins * ~is_determined])
    known_sums = known_sums[known_sums.any(axis=1)]
    return bool(rule.allows_measures(known_sums @ people, known_sums @ events).all())


def select_whole_tables[K](
    tables: dict[K, Array], candidates: list[K], rule: DisclosureRule
) -> list[K]:
    """Return the groups in `candidates` whose whole table of counts may be published.

    `tables` maps every group to its array of counts, and the sum of all the arrays is published.
    Neither a returned group's array nor the sum of the other arrays has a count that is small under
    `rule`. `candidates` are dropped in order until that holds, so list the smallest first.
    """
    visible_keys = [key for key in candidates if not rule.is_small(tables[key]).any()]
    while visible_keys:
        hidden_total = sum(table for key, table in tables.items() if key not in visible_keys)
        if not rule.is_small(np.asarray(hidden_total)).any():
            break
        del visible_keys[0]
    return visible_keys


def select_groups_then_total(counts: pd.DataFrame, rule: DisclosureRule) -> Array:
    """Return a mask of the publishable rows of a table that lists groups followed by their total.

    `counts` has the people ``n`` and ``events``, and repeats that layout for each value of its
    first index level. Groups are hidden until no count that `rule` forbids is shown or follows by
    subtraction. The total may include groups that have no row. They count as one hidden group.
    """
    is_visible = np.zeros(len(counts), dtype=bool)
    for rows in counts.groupby(level=0, sort=False).indices.values():
        groups = counts.iloc[rows].reset_index(drop=True)
        total = groups.iloc[-1].copy()
        groups.iloc[-1] -= groups[:-1].sum()
        is_occupied, is_listed = groups["n"].to_numpy() > 0, rows != rows[-1]
        is_visible[rows[is_occupied]] = select_groups(
            groups[is_occupied], rule, is_listed[is_occupied]
        )
        is_visible[rows[-1]] = rule.allows_measures(total["n"], total["events"])
    return is_visible


def select_screened_scores(
    counts: pd.DataFrame, has_failed: Array, rule: DisclosureRule
) -> tuple[Array, Array]:
    """Decide what may be published of a table that compares many risk scores in the same people.

    `counts` has the people ``n`` and ``events`` for each risk score and optional ``group``.
    `has_failed` marks the rows whose fit failed, which have no counts. Return two row masks: the
    rows that `rule` allows, and the rows whose counts must be blank because they fall short of
    their group's largest counts by a small number, which subtraction would reveal.
    """
    counts = counts.fillna(0).astype(int)
    has_groups = counts.index.nlevels > 1
    row_groups = counts.index.get_level_values("group") if has_groups else [0] * len(counts)
    totals = counts.groupby(row_groups, sort=False).max()
    is_fitted = totals["n"].to_numpy() > 0
    is_group_visible = np.full(len(totals), not rule.is_active)
    is_group_visible[is_fitted] |= select_groups(totals[is_fitted], rule)
    if rule.is_active and not is_fitted.all() and is_group_visible.sum() > 1:
        # A group without any fit has an unknown size, so it is assumed to be small.
        candidates = np.flatnonzero(is_group_visible)
        is_group_visible[candidates[totals["n"].iloc[candidates].argmin()]] = False
    group_indices = totals.index.get_indexer(row_groups)
    missing_people, missing_events = (totals.to_numpy()[group_indices] - counts.to_numpy()).T
    needs_blank_counts = rule.is_small(missing_events) | rule.is_small(
        missing_people - missing_events
    )
    is_allowed = rule.allows_measures(counts["n"], counts["events"]).to_numpy() | has_failed
    return is_allowed & is_group_visible[group_indices], needs_blank_counts


def smooth_histogram(counts: Array, fractions: Array, rule: DisclosureRule) -> Array:
    """Return histogram heights from which no count below `rule.min_count` can be read.

    `counts` has each bar's number of people, and `fractions` its height. A bar is set to 0 unless
    at least `min_count` people lie in or beyond it on each side. Of the rest, adjacent bars are
    pooled until they hold that many people, and get their mean height.
    """
    is_interior = np.minimum(counts.cumsum(), counts[::-1].cumsum()[::-1]) >= rule.min_count
    smoothed = np.zeros(len(fractions))
    if counts[is_interior].sum() >= rule.min_count:
        run_indices = rule.merge_into_runs(counts[is_interior], allow_zero=True)
        run_means = np.bincount(run_indices, fractions[is_interior]) / np.bincount(run_indices)
        smoothed[is_interior] = run_means[run_indices]
    return smoothed
