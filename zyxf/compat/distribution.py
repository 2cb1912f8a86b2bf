"""What `importlib.metadata` says of `jax` and `jaxlib` under the alias, whether or not they are installed."""

import importlib.metadata
from pathlib import Path
from typing import Any

from zyxf.compat.version import __version__


class AliasDistribution(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        self._text = (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {__version__}\nSummary: zyxf, as {name}\n"
        )

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Path:
        return Path(__file__).parents[2] / path
