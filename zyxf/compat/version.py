"""The JAX whose behaviour zyxf follows. Libraries branch on it."""

__version_info__ = (0, 10, 2)
__version__ = ".".join(map(str, __version_info__))
