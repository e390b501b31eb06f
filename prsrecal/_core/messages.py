"""Define messages that store their settings and counts as typed fields.

The command line renders a setting as a flag, and a report suppresses a small count. Both use the
fields, and never parse the rendered text.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from string.templatelib import Interpolation, Template, convert
from typing import SupportsInt

_MAX_LISTED_NAMES = 12
"""The number of valid names that a message lists before it truncates the list."""


@dataclass(frozen=True)
class Setting:
    """An argument that a message names, with an optional `value`.

    `text`, if set, replaces the default rendering in Python's syntax.
    """

    name: str
    value: object = None
    text: str | None = None

    def __str__(self) -> str:
        if self.text is not None:
            return self.text
        return f"`{self.name}`" if self.value is None else f"{self.name}={self.value!r}"


def make_unquoted_setting(name: str) -> Setting:
    """Return a message field for the argument `name`, which renders it without backticks."""
    return Setting(name, text=name)


@dataclass(frozen=True)
class Count:
    """A number of people or of events, which the disclosure rule may suppress."""

    value: int

    def __str__(self) -> str:
        return f"{self.value:,}"


type Field = str | Setting | Count
type Text = str | Template | Message
"""Anything from which a `Message` can be constructed."""


@dataclass(frozen=True, init=False)
class Message:
    """An immutable template string that is rendered last.

    A `Setting` or a `Count` stays a typed field, so that the command line can render a setting as
    a flag and the disclosure rule can suppress a count. A nested template is inlined, and every
    other interpolation is formatted immediately. Concatenating a message, or formatting it in an
    f-string, raises `TypeError`, because that would bypass suppression. Nest it in a t-string.

    Examples
    --------
    >>> message = Message(t"{Count(1200)} rows have no {'age'!r}. Pass {Setting('firth', True)}.")
    >>> message.render()
    "1,200 rows have no 'age'. Pass firth=True."
    """

    strings: tuple[str, ...]
    """The literal text before, between and after the fields. It identifies the template."""
    fields: tuple[Field, ...]

    def __init__(self, text: Text) -> None:
        """Flatten `text` into its literal strings and its fields."""
        template = Template(*_iterate_segments(text))
        object.__setattr__(self, "strings", template.strings)
        object.__setattr__(self, "fields", template.values)

    def map_fields(self, transform: Callable[[Field], Field]) -> Message:
        """Return a copy of this message with `transform` applied to each interpolated value."""
        return Message(_build_template(self.strings, map(transform, self.fields)))

    def render(self) -> str:
        """Return the message as text, with no count suppressed and arguments in Python syntax."""
        pairs = zip(self.strings, (*self.fields, ""), strict=True)
        return "".join(f"{string}{field}" for string, field in pairs)

    def __str__(self) -> str:
        raise TypeError(f"Call render() on {self!r}, or nest it in a t-string.")


def _build_template(strings: Sequence[str], fields: Iterable[Field]) -> Template:
    """Build a t-string template that alternates literal `strings` and interpolated `fields`.

    `strings` has one more element than `fields`.
    """
    segments: list[str | Interpolation[Field]] = [strings[0]]
    for field, string in zip(fields, strings[1:], strict=True):
        segments += [Interpolation(field), string]
    return Template(*segments)


def _iterate_segments(text: Text) -> Iterator[str | Interpolation[Field]]:
    """Yield the literal strings and interpolations of `text`, with nested templates inlined.

    A `Setting` or a `Count` keeps its type. Any other interpolated value is formatted as a string.
    """
    if isinstance(text, Message):
        text = _build_template(text.strings, text.fields)
    for segment in [text] if isinstance(text, str) else text:
        match segment:
            case str():
                yield segment
            case Interpolation(value=Template() | Message()):
                yield from _iterate_segments(segment.value)
            case Interpolation(value=Setting() | Count()):
                yield Interpolation(segment.value)
            case _:
                yield Interpolation(
                    format(convert(segment.value, segment.conversion), segment.format_spec)
                )


def render_text(text: Text) -> str:
    """Convert `text` to a plain string, without suppressing small counts of people or events."""
    return Message(text).render()


def suggest_closest_name(
    name: object, candidates: Iterable[object], min_similarity: float = 0.6
) -> str:
    """Return a sentence that suggests the closest of `candidates` to `name`, or else lists them.

    A suggestion needs a difflib similarity ratio of at least `min_similarity`.
    """
    names = {str(candidate).casefold(): str(candidate) for candidate in candidates}
    if matches := get_close_matches(str(name).casefold(), names, n=1, cutoff=min_similarity):
        return f"Did you mean {names[matches[0]]!r}?"
    listing = ", ".join(map(repr, list(names.values())[:_MAX_LISTED_NAMES]))
    return f"Choose from {listing}{', ...' if len(names) > _MAX_LISTED_NAMES else '.'}"


def format_row_count(count: SupportsInt) -> str:
    """Format `count` as "1 row" or "1,200 rows"."""
    return f"{int(count):,} row{'' if count == 1 else 's'}"
