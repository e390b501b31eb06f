"""Translation of the library's setting names into command-line flags, for messages."""

from prsrecal._core.messages import Field, Message, Setting, Text

_SETTINGS_WITH_SAME_FLAG = frozenset(
    """add along alpha baseline by candidates case cause censoring clip closed_test cluster
    complete_cases date_order decimal entry entry_level family firth folds horizon horizons id
    imputations inclusion knots leave_out method min_count missing new_people periods pooling
    prevalence rates_by rates_per reference repeat_ids risk score scores seed shares sheet shrink
    solver spread start strata time time_unit until weights
    codes competing_events date_origin event_at_start null_date""".split()  # noqa: SIM905
)
_SETTING_REPLACEMENTS = {
    "birth": "--birth-date",
    "check_dates": "--unchecked-dates",
    "check_inputs": "--unchecked-inputs to predict",
    "dates": "fill it in, or give --event-date with an --end-date",
    "death": "--death-date",
    "end": "--end-date",
    "exit_dates": "give it as --end-date, with a status column as --event",
    "frequencies": "--factor",
    "population_sample": "--population",
    "impute": "--impute 20",
    "labels": "--label",
    "per": "--rates-per",
    "cross_validate": "fit with --folds",
    "follow_up": "--time and --event",
    "ignore_family_id": "give --ignore-family-id",
    "interval": "--level",
    "logistic_estimator": "Leave out --family",
    "matched": "--unmatched",
    "n_jobs": "--jobs",
    "population": "FILE",
    "repeats": "--cv-repeats",
    "replicates": "--bootstrap",
    "survival_estimator": "Give --time and --event, and leave out --family logistic",
    "variance": "--mean-only",
}


def render_with_flags(text: Text) -> str:
    """Render the message `text` with each library setting replaced by its flag."""
    return Message(text).map_fields(_convert_setting_to_flag).render()


def _convert_setting_to_flag(field: Field) -> Field:
    """Return the command-line wording of `field` if it is a known `Setting`, or else `field`."""
    if not isinstance(field, Setting):
        return field
    if field.name not in _SETTINGS_WITH_SAME_FLAG:
        return _SETTING_REPLACEMENTS.get(field.name, field)
    flag = f"--{field.name.replace('_', '-')}"
    return flag if field.value is None or field.value is True else f"{flag} {field.value}"
