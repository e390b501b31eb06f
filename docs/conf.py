"""Sphinx's settings. Build the manual with ``sphinx-build docs site``."""

from prsrecal import __version__

project = html_title = "prsrecal"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
html_theme_options = {"top_of_page_buttons": []}
templates_path = ["_templates"]
html_static_path, html_css_files = ["_static"], ["wide.css"]
default_role = "py:obj"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 90
napoleon_google_docstring = napoleon_use_param = napoleon_use_rtype = False
napoleon_use_ivar = True
