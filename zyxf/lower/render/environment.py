"""Loads the Jinja templates."""

import functools

import jinja2

from zyxf.lower.render.layout import comment, optional, printable
from zyxf.lower.render.paths import TEMPLATES
from zyxf.text import counted

# A template's name is unique among these, so others import it by that name alone.
_FOLDERS = ("frame", "any", "gpu", "cpu", "nvidia", "user")


@functools.cache
def template(name: str) -> jinja2.Template:
    return _environment().get_template(f"{name}.j2")


@functools.cache
def _environment() -> jinja2.Environment:
    skeletons = jinja2.FileSystemLoader([TEMPLATES / folder for folder in _FOLDERS])
    helpers = jinja2.PrefixLoader({"helpers": jinja2.FileSystemLoader(TEMPLATES / "helpers")})
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([skeletons, helpers]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(comment=comment, printable=printable)
    environment.globals.update(counted=counted, optional=optional)
    return environment
