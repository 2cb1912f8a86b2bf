"""Chooses which values are stored, and which nodes share a kernel."""

from zyxf.lower.fusion.legality import LINES, PLACES, POINTS, RECOMPUTED, STORED
from zyxf.lower.fusion.placing import fuse

__all__ = ["LINES", "PLACES", "POINTS", "RECOMPUTED", "STORED", "fuse"]
