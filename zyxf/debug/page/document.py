"""Puts a page's contents, styles and scripts into one HTML file."""

import base64
import hashlib
import json
from importlib import resources
from string import Template
from typing import Any

_STYLES = ("page", "graph", "charts")
# Each may use those before it.
_SCRIPTS = (
    "elements",
    "format",
    "program",
    "layers",
    "layout",
    "viewport",
    "graph",
    "list",
    "details",
    "chart",
    "roofline",
    "memory",
    "main",
)
# Without these, nothing in the data can end its element or start a comment.
_MARKUP = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}


def document(contents: dict[str, Any]) -> str:
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    script = "\n".join(['"use strict";', *(_asset(f"{name}.js") for name in _SCRIPTS)])
    return Template(_asset("page.html")).substitute(
        # The browser is told to fetch nothing, and to run nothing else.
        policy=f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'",
        style=style,
        script=script,
        contents=json.dumps(contents, separators=(",", ":"), allow_nan=False).translate(_MARKUP),
    )


def _asset(name: str) -> str:
    return (resources.files("zyxf.debug.page") / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
