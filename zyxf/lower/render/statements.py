"""Snippets as C statements."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from zyxf.graph import dims, dtypes
from zyxf.graph import primitives as prim
from zyxf.graph.dims import Dim
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.index import Index, Mask, Variable
from zyxf.lower.ir.instructions import Block, Buffer, Instruction, Register, Snippet, Type
from zyxf.lower.ir.loop_costs import instruction_count, step_instructions
from zyxf.lower.render.compiler_bugs import Hiding, is_hidden_on_a_cpu
from zyxf.lower.render.environment import template
from zyxf.lower.render.expressions import Expressions
from zyxf.lower.render.folding import fold
from zyxf.lower.render.layout import in_even_lines, optional
from zyxf.lower.target import Target

# An inner loop of up to so many instructions in all leaves polling to the loop around it.
_UNPOLLED = 2**16
# On a GPU, short steps are unrolled up to so many instructions, which share one poll.
_BETWEEN_POLLS = 256


class Statements(Expressions):
    """Spells the snippets of one kernel, and collects the buffers and sizes that it must be passed."""

    def __init__(
        self,
        target: Target,
        wide_indices: bool,
        narrow_sizes: Collection[str] = (),
        stop: Buffer | None = None,
    ) -> None:
        """`narrow_sizes` are computed with in 32 bits. Long loops end the kernel once `stop` is set."""
        super().__init__(target)
        self._stop, self._spent = stop, ""
        self.index_type = self.ctype(dtypes.INT64 if wide_indices else dtypes.INT32)
        self.buffers: dict[Buffer, None] = {}
        self.sizes: dict[str, None] = {}
        self._narrow_sizes = narrow_sizes
        # The dimensions that have been written in 32-bit arithmetic.
        self.narrow_dims: dict[Dim, None] = {}
        self._names: dict[Register | Variable, str] = {}
        self._hiding = Hiding()
        self._count = 0
        self._loops = 0
        self._in_place: Collection[Register] = ()

    def template_context(self) -> dict[str, Any]:
        own = {
            "code": self.code,
            "dim": self.dim,
            "fold": self.fold,
            "let": self.let,
            "array": self.array,
            "element": self.element,
            "position": self._index,
            "condition": self._mask,
            "index": self.index_type,
        }
        return {**super().template_context(), **own}

    def dim(self, dim: Dim) -> str:
        """A dimension as an atom."""
        if isinstance(dim, int):
            return str(dim)
        text = self._sum(dim)
        return f"({text})" if " " in text or text.startswith("-") else text

    def fold(self, formula: str, *operands: Dim | str) -> str:
        """Integer arithmetic on dimensions and C expressions, without trivial terms such as `* 1`."""
        return fold(formula, *(x if isinstance(x, str) else self.dim(x) for x in operands))

    def let(self, name: str, formula: str, *operands: Dim | str, type: str | None = None) -> str:
        """A line that declares an index as a folded formula. It is dropped if nothing uses the index."""
        return optional(name, f"const {type or self.index_type} {name} = {self.fold(formula, *operands)};")

    def wide_dim(self, dim: Dim) -> str:
        """A dimension as an atom of 64 bits, whatever the indices have."""
        narrow_sizes, self._narrow_sizes = self._narrow_sizes, ()
        text = self.dim(dim)
        self._narrow_sizes = narrow_sizes
        return text

    def _sum(self, dim: Dim) -> str:
        if not isinstance(dim, int) and all(name in self._narrow_sizes for name in dims.size_names(dim)):
            self.narrow_dims[dim] = None
        elif not isinstance(dim, int) and self._narrow_sizes:
            return self.wide_dim(dim)
        return dims.spell(dim, self._factor)

    def _factor(self, factor: dims.Factor) -> str:
        if isinstance(factor, dims.Size):
            self.sizes[factor.name] = None
            return f"{'(int)' * (factor.name in self._narrow_sizes)}size_{factor.name}"
        left, right = self.dim(factor.left), self.dim(factor.right)
        return (
            f"({left} / {right})"
            if isinstance(factor, dims.Quotient)
            else f"({left} > {right} ? {left} : {right})"
        )

    def array(self, buffer: Buffer) -> str:
        if buffer.scope == "global":
            self.buffers[buffer] = None
        return buffer.name

    def element(self, access: ir.Load | ir.Store) -> str:
        """The first element of an access, in place."""
        return f"{self.array(access.buffer)}[{self._index(access.index)}]"

    def code(self, snippet: Snippet) -> str:
        self._in_place = _loads_read_in_place(snippet) if self.target.is_gpu else ()
        return self._statements(snippet)

    def _statements(self, snippet: Snippet) -> str:
        """Neighbouring statements of one kind, as the lanes of a vector give, share their lines."""
        lines: list[str] = []
        for kind, run in itertools.groupby(self._spelled(snippet), key=lambda statement: statement[0]):
            texts = [text for _, text in run]
            if kind is None:
                lines += texts
            elif isinstance(kind, Buffer):
                lines += in_even_lines("", texts, " ", "")
            else:
                lines += in_even_lines(kind[0], texts, ", ", ";")
        return "\n".join(lines)

    def _spelled(self, snippet: Snippet) -> Iterator[tuple[Buffer | tuple[str, str] | None, str]]:
        """Each statement with its kind: a store's buffer, or a definition's type and its name's stem."""
        for instruction in snippet:
            operands = [self._names[register] for register in instruction.reads]
            match instruction:
                case ir.Constant(result, literal):
                    text = self.number(literal.value, result.type)
                    self._names[result] = self._opaque(text, result, self._hiding.hides_constant(instruction))
                case ir.Lane(result, lane) if result.type.dtype != dtypes.BOOL:
                    self._names[result] = self.dialect.lane(operands[0], lane)
                case ir.Load(result) if result in self._in_place:
                    self._names[result] = self.element(instruction)
                case ir.Store(buffer, _, mask, (value,)):
                    guard = f"if ({self._mask(mask)}) " if mask else ""
                    store = f"{guard}{self._place(instruction, value.type)} = {operands[0]};"
                    yield None if mask else buffer, store
                case ir.Bind() | ir.If() | ir.Loop() | ir.Collective():
                    yield from ((None, line) for line in self._lines(instruction, operands))
                case _:
                    (result,), stem = instruction.results, _stem(instruction)
                    expression = self._expression(instruction, operands)
                    hides = not self.target.is_gpu and is_hidden_on_a_cpu(instruction, self._loops > 0)
                    start = f"{'volatile' if hides else 'const'} {self.ctype(result.type)} "
                    yield (start, stem), f"{self._name(result, stem)} = {expression}"

    def _name(self, item: Register | Variable, stem: str) -> str:
        """No template's variable, and no function of C, ends in an underscore and a number."""
        self._count += 1
        self._names[item] = f"{stem}_{self._count}"
        return self._names[item]

    def _index(self, index: Index) -> str:
        return index.spell(lambda variable: self._names.get(variable, variable.name), self._sum)

    def _mask(self, mask: Mask) -> str:
        def comparison(condition: Index) -> str:
            varying, bound = condition - condition.constant, condition.constant
            if all(dims.provably_lt(scale, 0) for scale in condition.terms.values()):
                return f"{self._index(-varying)} <= {self._sum(bound)}"
            return f"{self._index(varying)} >= {self._sum(-bound)}"

        return " && ".join(map(comparison, mask))

    def _place(self, access: ir.Load | ir.Store, type: Type) -> str:
        buffer = access.buffer
        if type.lanes == 1:
            return self.element(access)
        space = {"global": self.dialect.global_, "local": self.dialect.local_pointer}.get(buffer.scope, "")
        qualifiers = space + "const " * isinstance(access, ir.Load)
        # A GPU's vectors are proved to be aligned. A CPU's need not be.
        vector = self.ctype(type) if self.target.is_gpu else self.require("unaligned", type)
        return f"*({qualifiers}{vector}*)&{self.element(access)}"

    def _lines(self, instruction: Instruction, operands: list[str]) -> Iterator[str]:
        match instruction:
            case ir.Bind(variable):
                yield f"const {self.index_type} {self._name(variable, variable.name)} = {operands[0]};"
            case ir.If(outcomes, _, then, otherwise):
                yield from (
                    f"{self.ctype(outcome.type)} {self._name(outcome, 'chosen')};" for outcome in outcomes
                )
                is_vector = instruction.operands[0].type.lanes > 1
                if is_vector:
                    yield "// This is skipped if no lane needs it."
                test = f"any({operands[0]})" if is_vector else operands[0]
                yield from (f"if ({test}) {{", *self._block(then, outcomes))
                if otherwise.body or outcomes:
                    yield from ("} else {", *self._block(otherwise, outcomes))
                yield "}"
            case ir.Barrier():
                yield f"{self.dialect.barrier};"
            case ir.GroupReduce(result):
                yield self._collective(
                    "group_reduce", instruction, operands, name=self._name(result, "total")
                )
            case ir.TensorStep():
                yield self._collective("mma_step", instruction, operands)
            case ir.Loop():
                self._loops += 1
                yield from self._loop(instruction, operands)
                self._loops -= 1
            case _:
                raise TypeError(f"There is no spelling for {instruction}.")

    def _collective(self, template_name: str, step: Instruction, operands: list[str], **context: str) -> str:
        return template(template_name).render(
            **self.template_context(), **context, step=step, operands=operands
        )

    def _expression(self, instruction: Instruction, operands: list[str]) -> str:
        match instruction:
            case ir.Compute(result, op, registers):
                source, hidden = registers[-1].type, self._hiding.hidden_operands(instruction)
                operands = [self._opaque(x, r, r in hidden) for x, r in zip(operands, registers)]
                if op is prim.CAST or op is prim.BITCAST:
                    spell = self.cast if op is prim.CAST else self.bits
                    expression = spell(operands[0], source, result.type)
                else:
                    expression = self.apply(op.name, source, *operands)
                return self._opaque(expression, result, self._hiding.hides_result(instruction))
            case ir.Load(result, _, _, mask) if mask and self._is_packed_in_words(result.type):
                return self.call(
                    "masked_load", result.type, self._mask(mask), f"&{self.element(instruction)}"
                )
            case ir.Load(result, _, _, mask):
                place = self._place(instruction, result.type)
                return f"{self._mask(mask)} ? {place} : {self.number(0, result.type)}" if mask else place
            case ir.Position(_, index):
                return self._index(index)
            case ir.Holds(_, mask):
                return self._mask(mask)
            case ir.Pack(result):
                return self.dialect.pack(result.type, operands)
            case ir.Lane(_, lane):
                return f"{self.dialect.lane(operands[0], lane)} != 0"
        raise TypeError(f"There is no spelling for {instruction}.")

    def _is_packed_in_words(self, type: Type) -> bool:
        return self.target.dialect == "cuda" and type.dtype.itemsize < 4 <= type.dtype.itemsize * type.lanes

    def _opaque(self, text: str, register: Register, is_hidden: bool) -> str:
        return self.call("opaque", register.type, text) if is_hidden and self.target.is_gpu else text

    def _block(self, block: Block, receivers: Sequence[Register], active: str | None = None) -> Iterator[str]:
        """The block's statements, then its yields assigned all at once, in the lanes that are `active`."""
        yield self._statements(block.body)
        news = []
        for receiver, new in zip(receivers, block.yields):
            # A branch or a loop that yields a literal is a choice too.
            text = self._opaque(self._names[new], new, self._hiding.hides_chosen(new))
            if active is not None:
                text = self.apply("select", new.type, active, text, self._names[receiver])
            if new in receivers and new is not receiver:
                saved = self._name(Register(new.type), "next")
                yield f"const {self.ctype(new.type)} {saved} = {text};"
                text = saved
            news.append(text)
        yield from (f"{self._names[r]} = {new};" for r, new in zip(receivers, news) if new != self._names[r])

    def _loop(self, loop: ir.Loop, initial: list[str]) -> Iterator[str]:
        if loop.is_rare:
            yield "// Only if that sum is not finite is it computed again, term by term."
        elif loop.carried:
            yield "// The loop's carry stays in registers from step to step."
        for register, start in zip(loop.carried, initial):
            yield f"{self.ctype(register.type)} {self._name(register, 'carry')} = {start};"
        poll, period = "", 1
        if self._stop and (self._loops == 1 or instruction_count((loop,)) > _UNPOLLED):
            if self._loops == 1 and self.target.is_gpu:
                self._spent = self._name(Register(Type(dtypes.INT32)), "spent")
                yield f"int {self._spent} = 0;"
            poll, period = self._poll(loop, self._stop)
        active, leave, ending = None, "break", ["}"]
        if loop.counter is not None:
            name, low, end = (
                self._name(loop.counter, loop.counter.name),
                self.dim(loop.counter.low),
                self.dim(loop.counter.high + 1),
            )
            if period > 1:
                poll = f"{name} % {period} == 0 && {poll}"
                yield f"#pragma unroll {period}"
            yield f"for ({self.index_type} {name} = {low}; {name} < {end}; {name}++) {{"
        else:
            yield "while (true) {"
        if poll:
            yield f"if ({poll}) return;"
        if loop.counter is None and period > 1:
            label = self._name(Register(Type(dtypes.BOOL)), "done")
            yield from ("#pragma unroll", f"for (int turn = 0; turn < {period}; turn++) {{")
            leave, ending = f"goto {label}", ["}", "}", f"{label}:;"]
        if loop.condition is not None:
            yield self._statements(loop.condition.body)
            (goes_on,) = loop.condition.yields
            active = self._names[goes_on] if goes_on.type.lanes > 1 else None
            yield f"if (!{self._names[goes_on] if active is None else f'any({active})'}) {leave};"
        yield from (*self._block(loop.body, loop.carried, active), *ending)

    def _poll(self, loop: ir.Loop, stop: Buffer) -> tuple[str, int]:
        """The test for Ctrl-C, and how many steps share one."""
        if not self.target.is_gpu:
            return self.call("is_stopped", dtypes.INT32, self.array(stop)), 1
        cost = int(min(step_instructions(loop, 1), _UNPOLLED))
        period = next((period for period in (8, 4, 2) if period * cost <= _BETWEEN_POLLS), 1)
        operands = self.array(stop), f"&{self._spent}", str(period * cost)
        return self.call("is_stopped_by_now", dtypes.INT32, *operands), period


def _stem(instruction: Instruction) -> str:
    """A value is named for the op that makes it, or for the array that it is loaded from."""
    match instruction:
        case ir.Compute(op=op):
            return op.name
        case ir.Load(buffer=buffer):
            return buffer.name
    return {ir.Position: "index", ir.Holds: "inside", ir.Pack: "packed"}.get(type(instruction), "lane")


def _loads_read_in_place(snippet: Snippet) -> set[Register]:
    """The loads from a template's registers that need no name, as no store precedes their last use."""
    if any(step.blocks or isinstance(step, ir.Collective) for step in snippet):
        return set()
    loads: dict[Register, tuple[Buffer, int]] = {}
    stores: Counter[Buffer] = Counter()
    for step in snippet:
        for register in step.reads:
            if register in loads and loads[register][1] != stores[loads[register][0]]:
                del loads[register]
        match step:
            case ir.Store(buffer):
                stores[buffer] += 1
            case ir.Load(result, buffer, _, ()) if buffer.scope == "register" and result.type.lanes == 1:
                loads[result] = buffer, stores[buffer]
    # NVRTC orders the code differently if an update at a computed place is written as one expression.
    computed = {step.buffer for step in snippet if isinstance(step, ir.Store) and step.index.terms}
    return {register for register, (buffer, _) in loads.items() if buffer not in computed}
