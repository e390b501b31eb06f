"""Follow-up in the survival families: episodes, transformed time and a model's time limits."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from prsrecal._core.arrays import Array
from prsrecal._core.exceptions import FitError, InputError
from prsrecal._core.messages import Count, Message, Setting
from prsrecal._numerics.event_times import TIE_TOLERANCE, round_interval_outward
from prsrecal.data import Cohort, Sample
from prsrecal.data.subdistribution import build_subdistribution_sample
from prsrecal.fitting.families.family import Family, ModelFrame
from prsrecal.models import Model, SurvivalModel, baselines
from prsrecal.models.baseline_curves import (
    CoxCurve,
    Curve,
    HorizonBaseline,
    PiecewiseBaseline,
    PowerBaseline,
)
from prsrecal.models.baselines import Baseline
from prsrecal.models.record import Uncertainty
from prsrecal.models.term_classes import Term

_FINE_GRAY = Message(
    "The hazard is Fine and Gray's subdistribution hazard: people with a competing event stayed at "
    "risk, weighted by their chance of being uncensored."
)
_ENTRY_TOLERANCE = 1e-9
"""The rounding error allowed when an entry time is compared with the start of a baseline."""


def build_episode_frame(
    family: Family, source: Model, cohort: Cohort, cuts: Sequence[float]
) -> ModelFrame:
    """Build `family`'s frame for `cohort`, split at `cuts` and where a term of `source` changes.

    For a Fine-Gray source, people with a competing event stay at risk with censoring weights.
    """
    table, sample, notes = cohort.table, cohort.sample, tuple[Message, ...]()
    if source.subdistribution and sample.competing is not None and sample.competing.any():
        sample, notes = build_subdistribution_sample(sample), (_FINE_GRAY,)
    if times := tuple(sorted({*cuts, *source.lp.cuts})):
        sample = sample.split_into_episodes(times)
    if sample.person_indices is not None:
        table = table.take(sample.person_indices).with_time(sample.exit)
    return ModelFrame(family, source, cohort, table, sample, sample, notes=notes)


def convert_to_hazard_scale(frame: ModelFrame, baseline: Baseline) -> ModelFrame:
    """Return `frame` with each time t replaced by H0(t), the cumulative hazard of `baseline`.

    Follow-up outside the time range of the baseline is dropped, with a note.
    """
    follow_up, notes = _restrict_to_baseline(frame, baseline)
    time = baselines.evaluate_baseline(baseline, frame.table, follow_up.exit, follow_up.any_event)
    entry = None
    if follow_up.entry is not None:
        entry = np.minimum(
            baselines.evaluate_baseline(baseline, frame.table, follow_up.entry), time
        )
    sample = replace(follow_up, time=time, entry=entry)
    if not sample.follow_up.any():
        raise FitError(
            t"The source's baseline hazard is 0 throughout the follow-up. Check that "
            t"{Setting('time')} and {Setting('entry')} are on its time scale (age, or time since "
            t"baseline) and in its units.",
        )
    notes = (*frame.notes, *notes)
    return replace(frame, sample=sample, follow_up=follow_up, baseline=baseline, notes=notes)


def _restrict_to_baseline(
    frame: ModelFrame, baseline: Baseline
) -> tuple[Sample, tuple[Message, ...]]:
    """Return the follow-up of `frame` within the time range of `baseline`, and a note if cut.

    Follow-up before a Cox baseline begins is dropped. Before any other, it raises `InputError`.
    """
    sample, cut_points = frame.follow_up, set()
    for rows, _, curve in baselines.iter_stratum_rows(baseline, frame.table):
        begin, end = curve.span
        first_entry = 0.0 if sample.entry is None else sample.entry[rows].min()
        if first_entry < begin - _ENTRY_TOLERANCE and _is_cox_curve(curve):
            cut_points.add(begin)
            sample = _truncate_before(sample, rows, begin)
        elif first_entry < begin - _ENTRY_TOLERANCE:
            raise InputError(
                t"Follow-up starts at {first_entry:g}, before the source's baseline begins at "
                t"{begin:g}. Give {Setting('entry')} and {Setting('time')} as ages, and leave out "
                t"anyone younger.",
            )
        if sample.exit[rows].max() > end * (1 + TIE_TOLERANCE):
            cut_points.add(end)
            time, event = sample.exit.copy(), sample.event.copy()
            event[rows] &= time[rows] <= end * (1 + TIE_TOLERANCE)
            time[rows] = time[rows].clip(max=end)
            sample = replace(sample, time=time, event=event)
    if not cut_points:
        return sample, ()
    cut_times = ", ".join(f"{end:g}" for end in sorted(cut_points))
    dropped_event_count = frame.events - int(np.count_nonzero(sample.event))
    note = Message(
        t"Follow-up was cut at {cut_times}, where the source's baseline ends; "
        t"{Count(dropped_event_count)} events beyond it were not used.",
    )
    entry = None if sample.entry is None else np.minimum(sample.entry, sample.exit)
    return replace(sample, entry=entry), (note,)


def _is_cox_curve(curve: Curve) -> bool:
    """Return whether `curve` was estimated by a Cox fit, or is a power of such a curve."""
    return isinstance(curve.base if isinstance(curve, PowerBaseline) else curve, CoxCurve)


def _truncate_before(sample: Sample, rows: Array | slice, begin: float) -> Sample:
    """Return `sample` without the follow-up and the events of `rows` up to the time `begin`."""
    entry = np.zeros(sample.n) if sample.entry is None else sample.entry.copy()
    time, event = sample.exit.copy(), sample.event.copy()
    event[rows] &= time[rows] > begin
    entry[rows] = entry[rows].clip(min=begin)
    time[rows] = time[rows].clip(min=begin)
    return replace(sample, entry=entry, time=time, event=event)


def build_parametric_model(
    frame: ModelFrame, lp: Term, shape: float, uncertainty: tuple[Uncertainty, ...]
) -> SurvivalModel:
    """Build the model ``H(t) = exp(lp) * H0(t) ** shape``, where H0 is the baseline of `frame`.

    The model stores `uncertainty`, and the time limits of the frame's follow-up.
    """
    assert frame.baseline is not None
    baseline = baselines.transform_curves(
        frame.baseline, lambda curve: _raise_to_power(curve, shape)
    )
    # On the age scale, a rate table defines the hazard beyond the cohort's follow-up.
    is_rate_table = all(np.isfinite(curve.span[1]) for _, curve in baselines.iter_curves(baseline))
    first_entry, last_exit = compute_time_limits(frame.follow_up)
    return SurvivalModel(
        lp,
        baseline,
        horizon=frame.horizon,
        follow_up=None if is_rate_table and frame.cohort.sample.entry is not None else last_exit,
        first_entry=first_entry,
        uncertainty=uncertainty,
    )


def compute_time_limits(sample: Sample, rows: Array | slice = slice(None)) -> tuple[float, float]:
    """Return the first entry and the last exit among `rows` of `sample`, rounded outward."""
    begin = 0.0 if sample.entry is None else float(sample.entry[rows].min())
    return round_interval_outward(begin, float(sample.exit[rows].max()))


def _raise_to_power(curve: Curve, shape: float) -> Curve:
    """Return the baseline whose cumulative hazard is that of `curve` to the power `shape`."""
    if isinstance(curve, HorizonBaseline):
        curve = PiecewiseBaseline((curve.horizon,), (1.0,))
    if isinstance(curve, PowerBaseline):
        return PowerBaseline(curve.base, shape * curve.shape)
    return curve if shape == 1 else PowerBaseline(curve, shape)
