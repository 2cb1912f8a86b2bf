"""Loads the Jinja templates."""

import functools
from pathlib import Path

import jinja2

_PACKAGE = Path(__file__).resolve().parents[2]


def reindent(source: str) -> str:
    """Indent by braces, so that templates and fragments need not know how deeply they are nested."""
    lines: list[str] = []
    depth = 0
    for line in map(str.strip, source.splitlines()):
        if line:
            lines.append("    " * (depth - line.startswith("}")) + line)
        elif lines and lines[-1] and not lines[-1].endswith("{"):
            lines.append("")
        depth += line.count("{") - line.count("}")
    return "\n".join(lines).strip() + "\n"


@functools.cache
def template(name: str) -> jinja2.Template:
    return _environment().get_template(f"{name}.j2")


@functools.cache
def _environment() -> jinja2.Environment:
    # A wheel has the templates inside the package; a checkout has them beside it.
    folder = _PACKAGE / "templates" if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent / "templates"
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
