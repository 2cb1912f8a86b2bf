"""Geometry in space."""

from zyxf.scipy.spatial import transform

__all__ = ["transform"]
