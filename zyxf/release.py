"""The release, which pyproject.toml also states."""

__version_info__ = (0, 1, 0)
__version__ = ".".join(map(str, __version_info__))
