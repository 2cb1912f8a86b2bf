"""The kernel of a direct convolution, whose work-items slide a run of taps over a run of pixels."""

import math

from zyxf.graph import array_ops, dims
from zyxf.graph import scalar_ops as scalar
from zyxf.graph.convolution import span
from zyxf.graph.dims import Dim, Shape
from zyxf.lower.analysis import access
from zyxf.lower.analysis.access import Element
from zyxf.lower.analysis.direct_convolution import DIRECT_CONVOLUTION
from zyxf.lower.analysis.splitting import powers_of_two
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Indices
from zyxf.lower.ir.instructions import Buffer, Snippet
from zyxf.lower.kernels.matmul import epilogue_at
from zyxf.lower.kernels.writer import KernelWriter
from zyxf.lower.plan.steps import Step
from zyxf.lower.rewrite.packing import locate

_GROUP_SIZE = 128
# An epilogue is written out for each of a work-item's results only if that takes fewer instructions.
_UNROLLED_INSTRUCTIONS = 1024


def write_direct_convolution(writer: KernelWriter) -> list[Step]:
    return [_DirectConvolution(writer).launch()]


class _DirectConvolution:
    def __init__(self, writer: KernelWriter) -> None:
        self.writer = writer
        (self.node,) = writer.fusion.anchors
        self.x, self.kernel = self.node.operands
        params = DIRECT_CONVOLUTION.params(self.node)
        self.shape, self.geometry, self.blocking = params["shape"], params["geometry"], params["blocking"]
        self.dtype = array_ops.matmul_accumulator(self.x.type.dtype, params["dtype"])
        self.lane = ix.counter("lane", self.blocking.lanes)
        # The names and the extents of the digits of a work-item's number, and of a step's.
        self.item_digits, self.step_digits = self._item_digits(), self._step_digits()
        self.at = {
            name: writer.index(name, dim) for name, dim in (self.item_digits | self.step_digits).items()
        }
        channel, outputs = (
            self.at["vector"] * self.blocking.lanes + ix.of(self.lane),
            self.kernel.type.shape[-1],
        )
        self.group, self.output = ix.unflatten(channel, (self.x.type.shape[0], outputs))

    def _others(self, stem: str, sizes: Shape) -> dict[str, Dim]:
        """A name for each spatial axis but the one that a work-item slides along."""
        return {f"{stem}{axis}": dim for axis, dim in enumerate(sizes) if axis != self.blocking.axis}

    def _item_digits(self) -> dict[str, Dim]:
        blocking, kernel = self.blocking, self.kernel.type.shape
        part, image = {"part": blocking.parts(kernel)}, {"image": self.x.type.shape[1]}
        vector = {"vector": kernel[0] * kernel[-1] // blocking.lanes}
        # Runs that lie side by side share most of their pixels, so they go to the same group.
        runs = dims.ceil_div(self.shape[blocking.axis], blocking.results)
        space = {"result_run": runs} | self._others("place", self.shape)
        return part | image | space | vector if blocking.channels_last else image | vector | space | part

    def _step_digits(self) -> dict[str, Dim]:
        kernel = self.kernel.type.shape
        return dict(
            zip(["channel", "tap_run", *self._others("tap", kernel[1:-2])], self.blocking.steps(kernel))
        )

    def _spatial(self, stem: str, along: Index) -> Indices:
        others = [self.at[name] for name in self._others(stem, self.shape)]
        return access.placed([self.blocking.axis], [along], others)

    def _load(self, element: Element, role: str, name: str, slot: Index, slots: int) -> Snippet:
        """Puts `element` in the registers called `name`, or zero where its mask does not hold."""
        elemental, producers = self.writer.elemental(role), self.writer.fusion.producers
        emitter, stored = elemental.emitter, locate(element, producers.get).element
        if stored.value in producers:
            number = elemental.element(element)
            zero = emitter.constant(0, number.type.dtype)
            number = elemental.combine(scalar.SELECT, emitter.holds(element.mask), number, zero)
        else:
            position = ix.flatten(stored.indices, stored.value.type.shape)
            number = elemental.read(
                elemental.buffer_of(stored.value), position, element.value.type.dtype, stored.mask
            )
        elemental.write(*self._registers(name, slot, slots), number)
        return self.writer.finish(emitter.snippet, self.lane)

    def _registers(self, name: str, slot: Index, slots: int) -> tuple[Buffer, Index]:
        lanes = self.blocking.lanes
        return Buffer(name, self.dtype, slots * lanes, "register"), slot * lanes + ix.of(self.lane)

    def _pixels(self, count: int, pitch: int) -> Snippet:
        """Loads one of the `count` pixels that a step meets, which are `pitch` apart."""
        blocking, geometry, pixel = self.blocking, self.geometry, self.writer.index("pixel", count)
        places = self._spatial("place", self.at["result_run"] * blocking.results)
        taps = self._spatial("tap", self.at["tap_run"] * blocking.taps)
        steps = zip(places, geometry.strides, taps, geometry.kernel_dilations)
        met = [place * stride + tap * dilation for place, stride, tap, dilation in steps]
        met[blocking.axis] += pixel * pitch
        indices = (self.group, self.at["image"], *met, self.at["channel"])
        element = access.padded(
            self.x, indices, (0, 0, *geometry.offsets, 0), (1, 1, *geometry.input_dilations, 1)
        )
        return self._load(element, "images", "pixels", pixel, count)

    def _weights(self) -> Snippet:
        blocking, tap = self.blocking, self.writer.index("tap", self.blocking.taps)
        along = self.at["tap_run"] * blocking.taps + tap
        indices = (self.group, *self._spatial("tap", along), self.at["channel"], self.output)
        element = Element(self.kernel, indices, ix.below(along, self.kernel.type.shape[1 + blocking.axis]))
        return self._load(element, "kernel", "weights", ix.ZERO, 1)

    def _epilogue(self) -> Snippet:
        blocking = self.blocking
        places = self._spatial("place", self.writer.index("place", self.shape[blocking.axis]))
        indices = (self.at["part"], self.group, self.at["image"], *places, self.output)
        position = ix.flatten(
            [indices[axis] for axis in blocking.order(len(places))], self.node.result.type.shape
        )
        sums = self._registers("finished", self.writer.index("result", blocking.results), blocking.results)
        return epilogue_at(self.writer, position, *sums, self.lane)

    def launch(self) -> Step:
        writer, blocking, target = self.writer, self.blocking, self.writer.target
        stride = self.geometry.strides[blocking.axis] * (blocking.results > 1)
        dilation = self.geometry.kernel_dilations[blocking.axis] * (blocking.taps > 1)
        pitch = math.gcd(stride, dilation) or 1
        pixels = dims.fixed(
            span(blocking.results, stride // pitch) + span(blocking.taps, dilation // pitch) - 1
        )
        items, size = dims.product(self.item_digits.values()), min(_GROUP_SIZE, target.group_size)
        size = writer.choose("group_size", size, powers_of_two(64, target.group_size))
        snippets = {"load_pixel": self._pixels(pixels, pitch), "load_weight": self._weights()}
        epilogue = self._epilogue()
        return writer.launch(
            "convolution_direct",
            dims.ceil_div(items, size),
            size,
            blocking=blocking,
            dtype=self.dtype,
            is_gpu=target.is_gpu,
            groups_of_channels=self.x.type.shape[0],
            items=items,
            item_digits=_with_strides(self.item_digits),
            steps=dims.product(self.step_digits.values()),
            step_digits=_with_strides(self.step_digits),
            result_count=self.shape[blocking.axis],
            tap_count=self.kernel.type.shape[1 + blocking.axis],
            pixel_count=pixels,
            stride=stride // pitch,
            dilation=dilation // pitch,
            epilogue=epilogue,
            unrolls_epilogue=blocking.results * len(epilogue) <= _UNROLLED_INSTRUCTIONS,
            **snippets,
        )


def _with_strides(digits: dict[str, Dim]) -> list[tuple[str, Dim, Dim]]:
    """Each digit's name, what one of it counts for, and its extent."""
    extents = list(digits.values())
    return [(name, dims.product(extents[place + 1 :]), digits[name]) for place, name in enumerate(digits)]
