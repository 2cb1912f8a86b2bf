"""The API reference: one page for each public module, from its `__all__`."""

import inspect
import sys
from collections.abc import Iterator
from types import ModuleType

from sphinx.ext.napoleon.docstring import GoogleDocstring


def public_modules(module: ModuleType) -> Iterator[ModuleType]:
    """The module, and every module that its `__all__` leads to."""
    yield module
    for name in module.__all__:
        if inspect.ismodule(member := getattr(module, name)):
            yield from public_modules(member)


def pages(modules: list[ModuleType]) -> dict[str, str]:
    """Each module's page, in reStructuredText, by the module's name."""
    indexed: set[tuple[str, type]] = set()
    return {module.__name__: page(module, indexed) for module in modules}


def page(module: ModuleType, indexed: set[tuple[str, type]]) -> str:
    """A table of the module's names, and then each one's docstring."""
    members = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    submodules = [member.__name__ for member in members.values() if inspect.ismodule(member)]
    members = {name: member for name, member in members.items() if not inspect.ismodule(member)}
    ours = [name for name, member in members.items() if is_ours(member) and callable(member)]

    parts = [f"{module.__name__}\n{'=' * len(module.__name__)}", f".. automodule:: {module.__name__}"]
    # The site's own index lists the top level's modules.
    if submodules and "." in module.__name__:
        parts.append(directive("toctree::", [":maxdepth: 1"], submodules))
    if ours:
        parts.append(directive("autosummary::", [":nosignatures:"], ours))
    parts += [entry(name, member, indexed) for name, member in members.items()]
    return "\n\n".join(parts) + "\n"


def entry(name: str, member: object, indexed: set[tuple[str, type]]) -> str:
    if not is_ours(member):
        # Another library's docstring is not ours to print.
        package = package_of(member)
        has_that_name = getattr(sys.modules.get(package), name, ...) is member
        shown = f"{package}.{name}" if has_that_name else repr(member)
        return directive(f"py:data:: {name}", [], [f"Is ``{shown}``."])
    if inspect.isclass(member):
        # What it inherits from another library's class is that library's to document.
        foreign_bases = ", ".join(base.__name__ for base in member.__mro__ if not is_ours(base))
        options = [":members:", ":undoc-members:", f":inherited-members: {foreign_bases}"]
        # Two modules may export a class, but the index can hold it only once.
        if (name, member) in indexed:
            options.append(":no-index:")
        indexed.add((name, member))
        return directive(f"autoclass:: {name}", [*options, ":special-members: __call__"], [])
    if callable(member):
        return directive(f"autofunction:: {name}", [], [])
    # Autodoc would pass over an object's docstring if that is its class's.
    return directive(f"py:data:: {name}", [], str(GoogleDocstring(inspect.getdoc(member) or "")).splitlines())


def package_of(member: object) -> str:
    return (getattr(member, "__module__", None) or "").partition(".")[0]


def is_ours(member: object) -> bool:
    return package_of(member) == "zyxf"


def directive(head: str, options: list[str], body: list[str]) -> str:
    return "\n".join([f".. {head}", *(f"   {line}".rstrip() for line in [*options, "", *body])])
