"""What is compiled: the programs of `python -m zyxf check`, and layers at the sizes of real models."""

import ml_dtypes
import numpy as np

import zyxf
from zyxf import nn
from zyxf.check.catalogue import programs_for
from zyxf.check.large import convolution
from zyxf.check.skeletons import attention


def with_gradient(function):
    def both(*arguments):
        output, pull_back = zyxf.vjp(function, *arguments)
        return output, pull_back(output)

    return both


def feed_forward(x, up, down):
    return x + nn.gelu(nn.standardize(x) @ up) @ down


LAYERS = {
    "feed-forward": (with_gradient(feed_forward), [(8192, 768), (768, 3072), (3072, 768)]),
    "log-softmax": (with_gradient(nn.log_softmax), [(1024, 50257)]),
    "convolution": (with_gradient(convolution), [(64, 56, 56, 64), (3, 3, 64, 128)]),
    "attention of width 64": (attention, [(8, 1024, 12, 64)] * 4),
    "attention of width 128": (attention, [(2, 2048, 16, 128)] * 4),
}


def graphs_for(target):
    """Each with its title."""
    for name, program in programs_for(target).items():
        yield name, program.graph()
    for dtype in map(np.dtype, (np.float32, ml_dtypes.bfloat16)):
        for name, (function, shapes) in LAYERS.items():
            arguments = [zyxf.ShapeDtypeStruct(shape, dtype) for shape in shapes]
            yield f"{name}, in {dtype}", zyxf.jit(function).trace(*arguments).closed.graph
