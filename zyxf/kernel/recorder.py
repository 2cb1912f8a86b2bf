"""The state of a kernel that is being built: its instructions, its arrays and its open blocks."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from zyxf.core.source import user_line
from zyxf.graph import dims
from zyxf.graph.user_kernels import Signature
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.bounds import counterexample, unproven
from zyxf.lower.ir.divergence import divergent_collective
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.index import Index, Mask, Variable
from zyxf.lower.ir.instructions import Buffer, Register, Snippet
from zyxf.lower.ir.verifier import InvalidKernel, verify

# Beyond this a GPU spills to memory, and a CPU's driver can overflow its stack.
_REGISTER_BYTES = 4096


@dataclasses.dataclass(eq=False)
class Scope:
    """A block. All but `body` is true of the blocks around it too."""

    # What is known to hold of the indices.
    facts: Mask
    # The variables that take every value of their intervals.
    free: tuple[Variable, ...]
    # Whether it runs wherever the facts hold, whatever the data.
    is_certain: bool
    body: Snippet = ()


class Term(NamedTuple):
    """A scalar. An integer or a bool that is computed from indices alone stays in their algebra."""

    scope: Scope
    dtype: np.dtype
    form: Register | Index | Mask


class Recorder:
    def __init__(self, signature: Signature) -> None:
        self.name, self.group_size = signature.name, signature.group_size
        self.emitter = Emitter()
        names = (
            ["k.group"] if len(signature.grid) == 1 else [f"k.group[{n}]" for n in range(len(signature.grid))]
        )
        self.groups = tuple(map(ix.counter, names, signature.grid))
        self.item = ix.counter("k.item", signature.group_size)
        self.arrays: list[Buffer] = []
        self.scopes = [Scope((), (*self.groups, self.item), is_certain=True)]
        self._collectives: dict[int, str] = {}

    def error(self, complaint: str) -> InvalidKernel:
        return InvalidKernel(f"In the kernel {self.name!r} at {user_line()}: {complaint}")

    @property
    def scope(self) -> Scope:
        if not self.scopes:
            raise self.error("a value is used after the kernel's function has returned.")
        return self.scopes[-1]

    def require_visible(self, scope: Scope) -> None:
        if scope not in self.scopes:
            raise self.error(
                "a value is used outside the loop, the branch or the kernel that made it. To carry a value "
                "out of a block, make a k.variable before it, and change that with += or .set()."
            )

    def allocate(self, dtype: np.dtype, size: int, scope: Literal["local", "register"]) -> Buffer:
        name = f"{'local' if scope == 'local' else 'own'}{len(self.arrays)}"
        self.arrays.append(Buffer(name, dtype, size, scope))
        nbytes = sum(array.size * array.dtype.itemsize for array in self.arrays if array.scope == "register")
        if nbytes > _REGISTER_BYTES:
            raise self.error(
                f"a work-item has {nbytes:,} bytes of registers, but may have {_REGISTER_BYTES:,}."
            )
        return self.arrays[-1]

    @contextlib.contextmanager
    def block(
        self, facts: Mask = (), counter: Variable | None = None, is_certain: bool = True
    ) -> Iterator[Scope]:
        """Afterwards the scope has its `body`."""
        outer = self.scope
        free = outer.free if counter is None else (*outer.free, counter)
        self.scopes.append(scope := Scope((*outer.facts, *facts), free, outer.is_certain and is_certain))
        with self.emitter.nested():
            yield scope
            scope.body = self.emitter.snippet
        self._close(scope)

    def _close(self, scope: Scope) -> None:
        if self.scopes.pop() is not scope:
            raise self.error(
                "a loop was left by break or return, or was not nested in another. Python runs a loop's body "
                "once, to record it. Use k.when to skip steps, or k.loop_while to stop early."
            )

    @property
    def is_unreachable(self) -> bool:
        return ix.NEVER[0] in self.scope.facts

    def guard(self, mask: Mask) -> Mask:
        """The part of `mask` that is not known to hold here."""
        return unproven(mask, self.scope.facts)

    def require_within(self, first: Index, count: int, extent: dims.Dim, what: str) -> None:
        """Rejects `count` indices from `first`, if one is sure to be out of range for some work-item."""
        scope = self.scope
        for index, condition in ((first, first), (first + (count - 1), -first + (extent - count))):
            if self.is_unreachable or not self.guard(ix.conjoin(condition)):
                continue
            found = counterexample(condition, scope.facts, scope.free) if scope.is_certain else None
            if found is not None:
                value = index.substitute({variable: ix.constant(at) for variable, at in found.items()})
                when = " and ".join(f"{variable.name} is {at}" for variable, at in found.items())
                place = f"{value}{f' when {when}' * bool(when)}"
            elif not scope.is_certain and ix.conjoin(condition) == ix.NEVER:
                place = f"from {index.low} to {index.high}"
            else:
                continue
            raise self.error(
                f"an access is out of bounds: {what} has size {extent}, but its index is {place}. "
                "Guard it with k.when, or use .load() and .store(), which allow it."
            )

    def collective(self, instruction: ir.Collective, name: str) -> None:
        self._collectives[id(instruction)] = f"at {user_line()}: {name}"
        self.emitter.add(instruction)

    def finish(self) -> Snippet:
        self._close(self.scopes[0])
        snippet = self.emitter.snippet
        verify(snippet, (*self.groups, self.item))
        if (found := divergent_collective(snippet, self.item)) is not None:
            raise InvalidKernel(
                f"In the kernel {self.name!r} {self._collectives[id(found)]} must be reached by every "
                "work-item of a group, but is in a branch or a loop that depends on k.item. Move it out, or "
                "give the loop the same steps for all, with k.when inside it."
            )
        return snippet
