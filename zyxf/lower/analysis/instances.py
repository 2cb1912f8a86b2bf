"""How the independent instances of a fused loop divide its arrays among work-items."""

from collections.abc import Iterator
from typing import NamedTuple

from zyxf.graph import dims
from zyxf.graph.dims import Dim, Shape
from zyxf.lower.ir import index as ix
from zyxf.lower.ir.index import Index, Indices

# The most numbers that one instance may keep in registers from step to step.
MOST_CARRIED = 128


class DoesNotFit(Exception):
    """The instances are not independent, or one instance's work is too much for a work-item."""


class LoopLayout(NamedTuple):
    """The run of an array's axes that counts the instances. If it is empty, each holds the whole array."""

    shape: Shape
    start: int
    stop: int

    @property
    def own_shape(self) -> Shape:
        return self.shape[: self.start] + self.shape[self.stop :]

    def elements(self, instance: Index) -> Iterator[Indices]:
        size = dims.product(self.own_shape)
        if not dims.is_fixed_within(size, MOST_CARRIED):
            raise DoesNotFit
        instances = ix.unflatten(instance, self.shape[self.start : self.stop])
        for position in range(dims.fixed(size)):
            own = ix.unflatten(ix.constant(position), self.own_shape)
            yield (*own[: self.start], *instances, *own[self.start :])

    def own_position(self, indices: Indices, instance: Index) -> Index:
        if (
            self.start < self.stop
            and ix.flatten(indices[self.start : self.stop], self.shape[self.start : self.stop]) != instance
        ):
            raise DoesNotFit
        return ix.flatten(indices[: self.start] + indices[self.stop :], self.own_shape)


class Instances(NamedTuple):
    size: Dim
    # Where several runs of axes could be the instances, whether to take the last.
    trailing: bool
    # The most elements of an instance's carry that a computed index may pick among.
    most_picked: int

    def layout(self, shape: Shape) -> LoopLayout:
        runs = [run for run in axis_runs(shape) if dims.product(shape[run[0] : run[1]]) == self.size != 1]
        return LoopLayout(shape, *(runs[-self.trailing] if runs else (0, 0)))


def axis_runs(shape: Shape) -> list[tuple[int, int]]:
    return [(start, stop) for start in range(len(shape)) for stop in range(start + 1, len(shape) + 1)]
