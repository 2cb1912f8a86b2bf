"""The lowered form of a convolution whose groups are too narrow for a matmul's tiles."""

from typing import Any, NamedTuple, TypedDict

from zyxf.graph import dims
from zyxf.graph.convolution import WindowGeometry
from zyxf.graph.dims import Dim, Shape
from zyxf.graph.dtypes import DType
from zyxf.graph.nodes import Primitive
from zyxf.graph.types import ArrayType, without_axes


class Blocking(NamedTuple):
    """How the work is cut up. In each step, a work-item slides some taps along one spatial `axis`."""

    axis: int
    # The neighbouring results and taps along that axis, and the channels, that a work-item holds.
    results: int
    taps: int
    lanes: int
    # Whether neighbours in memory are channels. If not, they are positions.
    channels_last: bool
    # The steps in each part of a sum that is split, and how many parts take neighbouring steps in turn.
    chunk: int | None = None
    interleaved: int = 1

    def steps(self, kernel: Shape) -> Shape:
        """The axes of a whole sum's steps: the input channels, the runs of taps, and the other taps."""
        taps = kernel[1:-2]
        return (kernel[-2], dims.ceil_div(taps[self.axis], self.taps), *without_axes(taps, (self.axis,)))

    def parts(self, kernel: Shape) -> Dim:
        if self.chunk is None:
            return 1
        return (
            dims.ceil_div(dims.product(self.steps(kernel)), self.chunk * self.interleaved) * self.interleaved
        )

    def order(self, rank: int) -> tuple[int, ...]:
        """How the axes [parts, groups, batch, *shape, out] lie in memory, with `rank` of them in `shape`."""
        space, out = range(3, 3 + rank), 3 + rank
        return (0, 2, *space, 1, out) if self.channels_last else (2, 1, out, *space, 0)


class DirectConvolutionParams(TypedDict):
    shape: Shape
    dtype: DType
    geometry: WindowGeometry
    blocking: Blocking


class DirectConvolution(Primitive[DirectConvolutionParams]):
    """A convolution's operands give the sums of its parts, with their axes in `Blocking.order`."""

    def infer(
        self,
        x: ArrayType,
        kernel: ArrayType,
        *,
        shape: Shape,
        dtype: DType,
        blocking: Blocking,
        **others: Any,
    ) -> ArrayType:
        sizes = (blocking.parts(kernel.shape), *x.shape[:2], *shape, kernel.shape[-1])
        return ArrayType(tuple(sizes[axis] for axis in blocking.order(len(shape))), dtype)


DIRECT_CONVOLUTION = DirectConvolution("direct_convolution", internal=True)
