"""Typed tables, the small-count disclosure rule, and the text, HTML, JSON and CSV renderers."""
