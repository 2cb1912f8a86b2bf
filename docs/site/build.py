"""Builds the site in build/docs. Any warning fails the build, and so does a broken link.

Sphinx's indexes and the API's pages are made here, so that the repository holds only plain Markdown.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import api
from docutils import nodes
from sphinx.addnodes import download_reference, pending_xref
from sphinx.application import Sphinx

import zyxf

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
OUTPUT = ROOT / "build" / "docs"
SECTIONS = ("guide", "reference", "internals")


def toctree(caption: str, *entries: str) -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *entries, "```", ""])


def gather(source: Path) -> None:
    """Fills a folder with the pages, laid out as in the repository. The README is the front page."""
    for section in SECTIONS:
        shutil.copytree(ROOT / "docs" / section, source / "docs" / section)
    for page in ROOT.glob("*.md"):
        shutil.copy(page, source)

    (source / "api").mkdir()
    api_pages = api.pages(list(api.public_modules(zyxf)))
    for name, text in api_pages.items():
        (source / "api" / f"{name}.rst").write_text(text, encoding="utf-8")

    front = (source / "README.md").rename(source / "index.md")
    top_level = [name for name in api_pages if name.count(".") < 2]
    with front.open("a", encoding="utf-8") as file:
        file.write(toctree("Guide", "docs/guide/tutorial", "docs/guide/*"))
        file.write(toctree("Reference", "docs/reference/*"))
        file.write(toctree("API", *(f"api/{name}" for name in top_level)))
        file.write(toctree("Internals", "docs/internals/architecture", "docs/internals/*"))
        file.write(toctree("Project", "C*"))


def adapt_links(app: Sphinx, tree: nodes.document) -> None:
    """Sends links to the README to the front page, and leaves links to source files as their text."""
    folder = (ROOT / app.env.docname).parent
    for link in list(tree.findall(lambda node: isinstance(node, pending_xref | download_reference))):
        if link.get("reftype") != "myst":
            continue
        path, _, anchor = link["reftarget"].partition("#")
        target = (folder / path).resolve()
        if target == ROOT / "README.md":
            link.attributes.update(refdomain="doc", reftarget="index", reftargetid=anchor or None)
        elif path and link.get("refdomain") != "doc" and target.exists():
            link.replace_self(link.children)


def allow_suffixes(
    app: Sphinx, kind: str, name: str, member: object, options: object, lines: list[str]
) -> None:
    """Lets a docstring put letters straight after a code span, where reST needs an escaped space."""
    lines[:] = [
        re.sub(r"(`[^`]+`)(\w?)", lambda m: f"{m[1]}\\ {m[2]}" if m[2] else m[1], line) for line in lines
    ]


def drop_filler(app: Sphinx, kind: str, name: str, member: object, options: object, lines: list[str]) -> None:
    """Leaves out what Python says of a named tuple's field, or of a `__call__`, that has no docstring."""
    if lines and lines[0].startswith(("Alias for field number", "Call self as a function")):
        lines.clear()


def main() -> int:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        gather(source)
        app = Sphinx(
            source, HERE, OUTPUT, Path(scratch, "doctrees"), "html", status=None, warningiserror=True
        )
        app.connect("doctree-read", adapt_links)
        app.connect("autodoc-process-docstring", allow_suffixes)
        app.connect("autodoc-process-docstring", drop_filler)
        app.build()
    if not app.statuscode:
        print(f"Open {OUTPUT / 'index.html'}")
    return app.statuscode


if __name__ == "__main__":
    sys.exit(main())
