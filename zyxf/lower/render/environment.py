"""Loads the Jinja templates."""

import functools

import jinja2

from zyxf.lower.render.paths import TEMPLATES

# A template's name is unique among these, so others import it by that name alone.
_FOLDERS = ("frame", "any", "gpu", "cpu", "nvidia", "user")


def reindent(source: str) -> str:
    """Indent by braces, so that templates and snippets need not know how deeply they are nested."""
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
    skeletons = jinja2.FileSystemLoader([TEMPLATES / folder for folder in _FOLDERS])
    helpers = jinja2.PrefixLoader({"helpers": jinja2.FileSystemLoader(TEMPLATES / "helpers")})
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([skeletons, helpers]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
