"""Wavelet transforms in one dimension and two, and an inverse"""

import jaxwt

from benchmarks.libraries.job import normal


def run() -> dict:
    bands = jaxwt.wavedec(normal(2, 32), "db2", level=2)
    return {
        "bands": bands,
        "signal": jaxwt.waverec(bands, "db2"),
        "image": jaxwt.wavedec2(normal(1, 16, 16), "haar", level=2),
    }
