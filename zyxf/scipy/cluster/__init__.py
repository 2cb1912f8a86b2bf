"""Clustering."""

from zyxf.scipy.cluster import vq

__all__ = ["vq"]
