"""Format a `Verdict` as sentences, for the summary and the report."""

from collections.abc import Iterable, Iterator, Sequence

from prsrecal.assessment.verdict import Aspect, CalibrationTest, Scope, Verdict
from prsrecal.data import Outcome
from prsrecal.data.display_labels import DisplayLabels
from prsrecal.updating.source_verdict import format_level_and_slope

_MAX_LISTED_GROUPS = 6
_SCOPE_PHRASES: dict[Scope, str] = {
    "group": "in at least one group",
    "along_in_group": "in at least one group",
    "along": "along at least one column",
    "horizon": "at another horizon",
}
_ERROR_PHRASES: dict[tuple[Aspect, int], str] = {
    ("level", -1): "Its risks are too high",
    ("level", 1): "Its risks are too low",
    ("slope", -1): "Its calibration slope is below 1",
    ("slope", 1): "Its calibration slope is above 1",
    ("slope", 0): "Its calibration slope differs from 1",
    ("shape", 0): "Its calibration curve departs from the diagonal",
}
_ALONG_SUBJECTS: dict[Aspect, str] = {
    "level": "Its ratio of observed to expected events",
    "slope": "Its calibration slope",
}


def format_status(verdict: Verdict) -> str:
    """Return the predicate of the lead sentence for `verdict`, such as "is miscalibrated"."""
    if not verdict.tests:
        return "could not be checked"
    if not verdict.is_miscalibrated:
        return "shows no clear error in its risks"
    scopes = _join_phrases(
        phrase for scope, phrase in _SCOPE_PHRASES.items() if verdict.get_rejections(scope)
    )
    if not verdict.get_rejections("overall"):
        return f"is miscalibrated {scopes}, though not clearly overall"
    if verdict.is_slight and scopes:
        return f"is miscalibrated {scopes}, and slightly overall"
    return "is slightly miscalibrated" if verdict.is_slight else "is miscalibrated"


def format_details(verdict: Verdict, subject: str, labels: DisplayLabels, outcome: Outcome) -> str:
    """Return sentences on a model's overall O/E and slope, and each significant calibration test.

    `subject` names the model in the text, such as "The model". `labels` and `outcome` supply the
    display names of columns and the unit of time.
    """
    is_rejected_overall = bool(verdict.get_rejections("overall"))
    sentences = [
        format_level_and_slope(
            verdict.measures, subject, is_rejected_overall, verdict.is_miscalibrated
        )
    ]
    if verdict.is_nonlinear:
        sentences.append("The calibration curve bends, which no level or slope can mend.")
    if 0 < verdict.error_factor < float("inf"):
        sentences.append(
            "For one person in ten, the observed risk differs from the predicted one by a "
            f"factor of {verdict.error_factor:.2f} or more."
        )
    for key, phrase in _ERROR_PHRASES.items():
        rejections = verdict.get_rejections("group", "horizon")
        tests = [test for test in rejections if (test.aspect, test.direction) == key]
        if groups := _format_groups(tests, labels):
            sentences.append(f"{phrase} in {groups}.")
        if times := [
            labels.format_duration(outcome, test.horizon) for test in tests if test.horizon
        ]:
            sentences.append(f"{phrase} at {_join_phrases(times)}.")
    return " ".join(filter(None, [*sentences, *_format_along(verdict, labels)]))


def _format_along(verdict: Verdict, labels: DisplayLabels) -> Iterator[str]:
    """Yield a sentence for each covariate along which O/E or the slope changes significantly.

    If the change is significant only within subgroups, the sentence names them.
    """
    rejections = verdict.get_rejections("along", "along_in_group")
    for column, aspect in dict.fromkeys((test.column, test.aspect) for test in rejections):
        tests = [test for test in rejections if (test.column, test.aspect) == (column, aspect)]
        is_overall = any(test.scope == "along" for test in tests)
        suffix = "" if is_overall else f" in {_format_groups(tests, labels)}"
        yield f"{_ALONG_SUBJECTS[aspect]} changes along {labels.format_name(column)}{suffix}."


def _format_groups(tests: Sequence[CalibrationTest], labels: DisplayLabels) -> str:
    """Return a phrase that names the subgroups of `tests`, such as "the sex group female".

    If one column has more than six such subgroups, the phrase gives their number in place of names.
    """
    phrases = []
    for grouping in dict.fromkeys(test.grouping for test in tests if test.grouping is not None):
        names = [
            labels.format_group_level(grouping, test.group)
            for test in tests
            if test.grouping == grouping
        ]
        column = labels.format_name(grouping)
        if len(names) > _MAX_LISTED_GROUPS:
            phrases.append(f"{len(names):,} of the groups by {column}")
        else:
            noun = "groups" if len(names) > 1 else "group"
            phrases.append(f"the {column} {noun} {_join_phrases(names)}")
    return ", and in ".join(phrases)


def _join_phrases(phrases: Iterable[str]) -> str:
    """Join the distinct `phrases` with commas and a final "and"."""
    items = list(dict.fromkeys(phrases))
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)
