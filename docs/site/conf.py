"""Sphinx's settings. build.py gathers the pages that they apply to."""

project = html_title = "zyxf"

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

# Markdown is read as a code host reads it, so that one text suits both.
myst_heading_anchors = 4
smartquotes = False
highlight_language = "none"

default_role = "code"
add_module_names = False
autodoc_member_order = "bysource"
# An alias such as ArrayLike would be printed as its whole union, for each argument.
autodoc_typehints = "none"
autosummary_generate = False
napoleon_numpy_docstring = False
napoleon_use_ivar = True
# Each page has its own table of names. Copying them all into every sidebar takes a third of the build.
toc_object_entries = False

html_theme = "furo"
html_copy_source = False
html_show_copyright = False
