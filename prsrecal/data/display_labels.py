"""Look up the user's display labels for columns, levels, models and the time unit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from prsrecal._core.categorical import format_level
from prsrecal._core.exceptions import require
from prsrecal._core.messages import Setting
from prsrecal.data.outcomes import Outcome, TimeToEvent

_TIME_UNITS = ("years", "months", "weeks", "days", "hours")
_GENERIC_OUTCOME_NAMES = frozenset(
    {"y", "event", "status", "outcome", "case", "cause", "pheno", "pheno1"}
)
"""The outcome column names that do not identify the event."""


@dataclass(frozen=True)
class DisplayLabels:
    """The display text for names in tables, plots and reports. The default is the name."""

    labels: Mapping[str, str] = field(default_factory=dict)
    time_unit: str | None = None

    def with_overrides(
        self, labels: Mapping[Any, str] | None, time_unit: str | None
    ) -> DisplayLabels:
        """Return a copy with the user's `labels` added, and with `time_unit` if it is not None."""
        overrides = {} if labels is None else labels
        is_valid = isinstance(overrides, Mapping) and all(
            isinstance(text, str) for text in overrides.values()
        )
        require(is_valid, t"{Setting('labels')} is a dict from names to the text to show.")
        require(
            isinstance(time_unit, str | None),
            t"{Setting('time_unit')} is a word, such as 'years'; got {time_unit!r}.",
        )
        new_labels = {format_level(name): text for name, text in overrides.items()}
        return DisplayLabels({**self.labels, **new_labels}, time_unit or self.time_unit)

    def format_name(self, name: object) -> str:
        """Return the label of the column, term or model `name`.

        A standardised score ``z(score)`` without its own label uses that of ``score``.
        """
        text = format_level(name)
        if text not in self.labels and (score_match := re.fullmatch(r"z\((.+)\)", text)):
            return (
                f"{self.labels[score_match[1]]} (SD units)"
                if score_match[1] in self.labels
                else text
            )
        return self.labels.get(text, text)

    def format_flow_step(self, text: str, outcome: Outcome) -> str:
        """Substitute the user's display label for a name in `text`, a step of the participant flow.

        The name is the event of `outcome` or a column at the start of `text`, or a column or file
        at its end: "missing bmi" may become "missing Body mass index". Other text is returned
        unchanged.
        """
        if text.startswith(f"{outcome.event} ") and (event := self.get_event_label(outcome)):
            return event + text.removeprefix(outcome.event)
        for name, display_text in self.labels.items():
            if text.startswith(f"{name} "):
                return display_text + text.removeprefix(name)
            if text in (f"missing {name}", f"In {name}", f"Also in {name}"):
                return text.removesuffix(name) + display_text
        return text

    def format_quoted_name(self, name: str) -> str:
        """Return the label of the column `name` for a sentence, or else `name` in quotes."""
        return self.labels.get(name, repr(name))

    def format_group_level(self, column: str | None, level: object) -> str:
        """Return the display label of the category `level` of `column`, or else its own text.

        The label is looked up under the key ``column[level]``, and then under the category alone.
        """
        return self.labels.get(f"{column}[{format_level(level)}]", self.format_name(level))

    def infer_time_unit(self, outcome: Outcome) -> str | None:
        """Return `time_unit`, or else the unit implied by the dates or time column of `outcome`.

        Return None if it is unknown, or if `outcome` is binary.
        """
        if not isinstance(outcome, TimeToEvent):
            return None
        name = "years" if outcome.dates else outcome.time.casefold()
        return self.time_unit or next((unit for unit in _TIME_UNITS if unit in name), None)

    def format_duration(self, outcome: Outcome, time: float) -> str:
        """Format `time` as "5 years" in the unit of `outcome`, or as "time 5" if it has none."""
        if not (unit := self.infer_time_unit(outcome)):
            return f"time {time:g}"
        return f"{time:g} {unit.removesuffix('s') if time == 1 and unit in _TIME_UNITS else unit}"

    def get_event_label(self, outcome: Outcome) -> str | None:
        """Return the user's label for the cause or event column of `outcome`, or None."""
        names = [outcome.event]
        if isinstance(outcome, TimeToEvent) and outcome.dates:
            names += outcome.dates.events
        elif isinstance(outcome, TimeToEvent) and outcome.cause is not None:
            names[:0] = [f"{outcome.event}[{outcome.cause}]", *_list_text_cause(outcome)]
        return next((self.labels[name] for name in names if name in self.labels), None)

    def describe_event(self, outcome: Outcome) -> str | None:
        """Return a name for the event of `outcome`, for a title, or None if none is informative.

        It is the user's label, or else the cause or event column's name unless that is generic,
        such as "status" or "event".
        """
        names = [*_list_text_cause(outcome), outcome.event]
        specific_names = (name for name in names if name.casefold() not in _GENERIC_OUTCOME_NAMES)
        return self.get_event_label(outcome) or next(specific_names, None)


def _list_text_cause(outcome: Outcome) -> list[str]:
    """Return ``[outcome.cause]`` if the event of interest is coded by a name, and else ``[]``.

    A name such as "stroke" can serve as a label, whereas a numeric code cannot.
    """
    cause = getattr(outcome, "cause", None)
    return [cause] if isinstance(cause, str) and not cause.isdecimal() else []


DEFAULT_DISPLAY_LABELS = DisplayLabels()
"""The display labels of a user who has set none."""
