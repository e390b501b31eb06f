"""The blocks of which summaries and reports consist. A plain string is a paragraph."""

from typing import NamedTuple

import pandas as pd

from prsrecal._core.messages import Message


class Code(str):
    """Preformatted text, such as an equation."""


class Heading(str):
    """The title of the blocks that follow."""


class Lead(str):
    """The paragraph that states the main conclusion."""


class Caution(str):
    """A paragraph about something that is missing or needs checking."""


class Footnote(str):
    """A paragraph in small print that explains the preceding block."""


class LabelledParagraph(NamedTuple):
    """A paragraph of `text` that starts with a `label` in bold."""

    label: str
    text: str


type DisplayBlock = str | Message | LabelledParagraph | pd.DataFrame
"""Content that is ready to render, because its small counts have been suppressed."""
