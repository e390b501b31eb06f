"""Write an HTML report and parse its visible content."""

from html.parser import HTMLParser

import prsrecal as pr


class ParsedReport(HTMLParser):
    """The content of a written report.

    `html` is its source and `text` its visible text. `rows` holds the cells of every table row,
    `headings` the h2 headings, and `tags` each start tag with its attributes.
    """

    def __init__(self, subject, output_directory, **options):
        """Write the report on `subject` with `options` to `output_directory`, and parse it."""
        super().__init__()
        self.tags, self.rows, self.headings = [], [], []
        self.text = ""
        self._current_tag = None
        self.html = pr.write_report(subject, output_directory / "r.html", **options).read_text(
            encoding="utf-8"
        )
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        """Record `tag` with `attrs`, and start a table row or cell if it opens one."""
        self.tags.append((tag, dict(attrs)))
        self._current_tag = tag
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        """Close the current element, adding a space to the text if `tag` is a table cell."""
        self._current_tag = None
        if tag in ("td", "th"):
            self.text += " "

    def handle_data(self, data):
        """Add `data` to the current cell or heading, and to the text unless it is a style sheet."""
        if self._current_tag in ("td", "th"):
            self.rows[-1][-1] += data
        elif self._current_tag == "h2":
            self.headings.append(data)
        if self._current_tag != "style":
            self.text += data

    def get_row(self, name):
        """Return the remaining cells of the first table row whose first cell is `name`."""
        return next(row[1:] for row in self.rows if row[0] == name)

    @property
    def images(self):
        """The alternative text of each image."""
        return [attributes["alt"] for tag, attributes in self.tags if tag == "img"]
