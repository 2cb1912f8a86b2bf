import pytest

from zyxf.graph import scalar_ops as scalar
from zyxf.graph.dtypes import BFLOAT16, FLOAT32, INT32
from zyxf.lower.ir import index as ix
from zyxf.lower.ir import instructions as ir
from zyxf.lower.ir.emitter import Emitter
from zyxf.lower.ir.instructions import Buffer
from zyxf.lower.ir.passes import hoist, prune, substitute
from zyxf.lower.ir.printer import format_snippet
from zyxf.lower.ir.vectorise import vectorise
from zyxf.lower.ir.verifier import InvalidKernel, verify

ROW, VECTOR, LANE = ix.counter("row", 8), ix.counter("vector", 4), ix.counter("lane", 4)
POSITION = ix.of(ROW) * 16 + ix.of(VECTOR) * 4 + ix.of(LANE)
X, SCALE = Buffer("x", FLOAT32, 129, writable=False), Buffer("scale", FLOAT32, 8, writable=False)
OUT = Buffer("out", FLOAT32, 128)


def scaled(offset=0):
    emitter = Emitter()
    factor = emitter.compute(scalar.EXP, emitter.load(SCALE, ix.of(ROW)))
    emitter.store(OUT, POSITION, emitter.compute(scalar.MUL, emitter.load(X, POSITION + offset), factor))
    return emitter.snippet


def lanes(snippet, kind):
    return [i.result.type.lanes for i in snippet if isinstance(i, kind)]


def test_printer():
    assert format_snippet(scaled()).splitlines() == [
        "%0: float32 = load global scale[row] (0..7 of 8)",
        "%1: float32 = exp %0",
        "%2: float32 = load global x[row * 16 + vector * 4 + lane] (0..127 of 129)",
        "%3: float32 = mul %2 %1",
        "store global out[row * 16 + vector * 4 + lane] (0..127 of 128) %3",
    ]


def test_constants_fold_and_only_loads_of_unchanging_memory_are_shared():
    emitter = Emitter()
    assert (
        emitter.known(emitter.compute(scalar.ADD, emitter.constant(2, INT32), emitter.constant(3, INT32)))
        == 5
    )
    assert emitter.load(X, POSITION) is emitter.load(X, POSITION)
    assert emitter.load(OUT, POSITION) is not emitter.load(OUT, POSITION)
    assert prune(emitter.snippet) == ()


def test_rounding_to_16_bits_is_never_folded_away():
    emitter = Emitter()
    x = emitter.load(X, POSITION)
    narrow = emitter.cast(x, BFLOAT16)
    assert emitter.cast(narrow, FLOAT32) is not x
    assert emitter.cast(emitter.cast(narrow, FLOAT32), BFLOAT16) is narrow


def test_substitution_removes_a_mask_that_it_decides():
    emitter = Emitter()
    emitter.store(OUT, POSITION, emitter.load(X, POSITION), ix.below(ix.of(ROW), 4))
    assert substitute(emitter.snippet, {ROW: ix.constant(1)})[-1].mask == ()
    assert substitute(emitter.snippet, {ROW: ix.constant(5)}) == ()


def test_hoisting_takes_what_the_loop_does_not_change():
    before, inside = hoist(scaled(), VECTOR, LANE)
    assert [type(i) for i in before] == [ir.Load, ir.Compute]
    assert [type(i) for i in inside] == [ir.Load, ir.Compute, ir.Store]


def test_a_cpu_computes_on_vectors_whatever_their_alignment():
    snippet = vectorise(scaled(offset=1), LANE, vector_arithmetic=True)
    verify(snippet, [ROW, VECTOR])
    assert (lanes(snippet, ir.Load), lanes(snippet, ir.Compute)) == ([1, 4], [1, 4])


def test_a_gpu_unrolls_arithmetic_and_loads_only_aligned_vectors():
    aligned, shifted = (vectorise(scaled(offset), LANE, vector_arithmetic=False) for offset in (0, 1))
    assert (lanes(aligned, ir.Load), lanes(aligned, ir.Compute)) == ([1, 4], [1] * 5)
    assert lanes(shifted, ir.Load) == [1] * 5


@pytest.mark.parametrize(
    "fault, complaint",
    [
        (lambda e, x: e.store(X, POSITION, x), "read-only"),
        (lambda e, x: e.store(OUT, POSITION + 128, x), "out of bounds"),
        (lambda e, x: e.store(OUT, POSITION, e.constant(1, INT32)), "holds float32"),
        (lambda e, x: e.store(OUT, ix.of(ix.counter("stray", 2)), x), "not in scope"),
        (lambda e, x: e.compute(scalar.ADD, x, e.constant(1, INT32)), "wrong types"),
        (lambda e, x: e.compute(scalar.XOR, x, x), "not defined on float32"),
        (lambda e, x: e.compute(scalar.ADD, x, e.pack([x], 4)), "different lanes"),
        (lambda e, x: e.compute(scalar.NEG, Emitter().load(X, POSITION)), "before it is defined"),
        (lambda e, x: e.loop([x], lambda carried: [e.constant(1, INT32)], ROW), "yields the wrong types"),
    ],
)
def test_the_verifier_rejects(fault, complaint):
    emitter = Emitter()
    fault(emitter, emitter.load(X, POSITION))
    with pytest.raises(InvalidKernel, match=complaint):
        verify(emitter.snippet, [ROW, VECTOR, LANE])
