"""Where the templates are. The cache of plans asks too, and must not import Jinja to find out."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[2]
# A wheel has the templates inside the package; a checkout has them beside it.
TEMPLATES = PACKAGE / "templates" if (PACKAGE / "templates").is_dir() else PACKAGE.parent / "templates"
