"""Kernels that factorise the panel of a blocked LU or QR, with a group for each matrix."""

import numpy as np

from zyxf.graph import dims
from zyxf.lower.analysis.panels import PARTS, TALL_PANELS, strip_for
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step


def write_tall_panels(writer: KernelWriter) -> list[Step]:
    (node,) = writer.fusion.anchors
    panel, start = node.operands
    n, m = map(dims.fixed, panel.type.shape[-2:])
    strip = strip_for(m, n, panel.type.dtype, writer.target)
    assert strip is not None
    launch = writer.launch(
        TALL_PANELS.params(node)["algorithm"],
        dims.product(panel.type.shape[:-2]),
        strip.group_size,
        panel=writer.buffer_of(panel, "the panels, by columns"),
        first_row=writer.buffer_of(start, "the row at which the diagonal starts"),
        results=[writer.buffer_of(result) for result in node.results],
        m=m,
        n=n,
        rows_each=strip.rows_each,
        width=strip.columns,
        parts=PARTS,
        dtype=panel.type.dtype,
        limits=np.finfo(panel.type.dtype),
    )
    return [launch]
