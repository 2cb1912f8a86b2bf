"""What the builder's operations mean, against NumPy."""

import ml_dtypes
import numpy as np
import scipy.special

import zyxf
from tests.kernel import programs
from tests.kernel.programs import Like, first
from tests.kernel.running import check, every_device
from tests.lower.harness import plan_of
from zyxf import kernel


def test_a_group_cooperates_through_local_memory_and_reductions():
    x, weight, numbers, lengths = programs.COOPERATING
    expected = (
        [programs.plain_rms_norm(x, weight)] * 2,
        (x.min(1), scipy.special.softmax(x, 1)),
        x[:, :68].T.astype(np.float16),
        numbers.cumsum(1, np.int32),
        np.int32([row[:length].sum() for row, length in zip(numbers, lengths)]),
    )
    check(programs.cooperating, programs.COOPERATING, expected)


def test_indices_from_data_stay_in_bounds_and_vectors_need_no_alignment():
    x, at, flat = programs.INDEXING

    def pick(row, j, fill=0):
        return row[j] if 0 <= j < len(row) else fill

    places = at.tolist()
    scalars = [
        [pick(x[1], j), pick(x[:, 2], j, -1), pick(x[0], -1 if j == 3 else j, x[0, 0])] for j in places
    ]
    vectors = [[pick(x[2], j + lane) for lane in range(4)] for j in places]
    marks = [sum(1 + i for i, j in enumerate(places) if j == mark) for mark in range(5)]
    slices = 2 * flat[:210].reshape(3, 70)
    expected = np.float32(scalars), np.float32(vectors), np.int32(marks), 2 * flat, slices, slices
    check(programs.indexing, programs.INDEXING, expected, 0, every_device())


def test_a_gpu_moves_a_vector_at_once_only_where_it_is_aligned():
    def vectors(function, shape):
        return plan_of(function, np.ones(shape, np.float32)).kernels[0].definition.count("Vector<float, 4>*")

    assert vectors(programs.doubled, 212) == vectors(zyxf.vmap(programs.doubled), (3, 72)) == 2
    assert vectors(zyxf.vmap(programs.doubled), (3, 70)) == 0


def integer_formulas(m, a, b, i):
    """`m` is NumPy or the builder."""
    arithmetic = [a + b, 3 - a, a * b, a // b, a % b, -7 // b, a % -4, a**3, -a, abs(a), ~a, a + (a < b)]
    bits = [a & b, a | 5, a ^ b, a << 3, a >> 1, m.where((a < b) | ~(a != 2), a, 7), m.minimum(a, b)]
    indices = [(i - 5) // 3, (i - 5) % 3, i * i, 12 // (i + 1), -i, m.maximum(i, 3), a * i]
    masks = [(i > 2) & (i <= 5), ~(i >= 4), i == 3, ~(i == 3), (i < 2) | (i > 6), (i * 2**30 > 2**31)]
    return [*arithmetic, *bits, *indices, *masks]


def float_formulas(m, a, b, i):
    arithmetic = [
        a / b,
        2 / b,
        a // b,
        a % b,
        a**2,
        a**0,
        abs(b) ** 0.5,
        2**a,
        b**-1,
        i / 2,
        np.float32(3) * a,
    ]
    names = "exp expm1 sin cos tanh sinh cosh atan floor ceil rint sign cbrt".split()  # noqa: SIM905
    functions = [getattr(m, name)(a) for name in names]
    others = [m.sqrt(i), m.log(abs(b)), m.log1p(i), m.atan2(a, b), m.asin(a / 8), m.acos(a / 8), m.tan(a / 8)]
    rounded = [(a / 3).astype(ml_dtypes.bfloat16), a.astype(np.int32), a.astype(bool)]
    return [*arithmetic, *functions, *others, *rounded]


@kernel.define(results=lambda a, b, *, count: Like((count, a.size), a.dtype), groups=1, group_size=8)
def table(k, a, b, y, *, formulas, count):
    assert isinstance(k, kernel.Builder)
    for row, value in enumerate(formulas(k, a[k.item], b[k.item], k.item)):
        y[row, k.item] = value


def test_operators_and_functions_mean_what_numpys_do():
    integers = np.int32([[-7, 7, -8, 2, 0, 9, -1, 2**20], [2, -2, -4, 3, 5, 9, 7, 2**12 + 1]])
    floats = np.float32([[-7.5, 7.25, -1, 2.5, 0, 1.5, -0.25, 3], [2, -2, -4, 0.75, 5, 1.5, 7, -0.5]])
    cases = [(integer_formulas, integers), (float_formulas, floats)]
    expected = [np.array(formulas(np, *x, np.arange(8)), x.dtype) for formulas, x in cases]

    def tables(*arguments):
        return [table(*x, formulas=f, count=len(y)) for (f, _), x, y in zip(cases, arguments, expected)]

    assert isinstance(table, kernel.Kernel)
    check(tables, [integers, floats], expected)


@kernel.define(
    results=lambda n, flags, scale: (n, n, n, flags, Like((n.size, 2), ml_dtypes.bfloat16)),
    groups=(2, 2),
    group_size=2,
)
def looping(k, n, flags, scale, collatz, triangle, last, flipped, pairs):
    i = (k.group[0] * k.groups[1] + k.group[1]) * k.group_size + k.item
    number, steps = k.variable(n[i]), k.variable(0)
    with k.loop_while(lambda: number > 1):
        number.set(k.where(number % 2 == 0, number // 2, 3 * number + 1))
        steps += 1
    collatz[i] = steps

    counts = k.registers(3, np.int32, fill=10)
    for j in k.range(i):
        for other in k.range(j, n[i], 2):
            counts[other % 3] += j
    triangle[i] = counts[0] + 2 * counts[1] + 3 * counts[2]

    seen = k.variable(-1)
    for j in k.range(2**31 - 1 - n[i], 2**31 - 1, 5):
        seen.set(j)
    last[i] = seen

    flipped[i] = ~flags[i]
    pair = k.variable(k.vector(1.0, i))
    with k.when(flags[i]):
        before = pair.get()
        pair *= scale[()]
        pair += k.vector(before[1], before[0])
    pairs[i, :] = pair


def test_loops_branches_variables_and_registers():
    n, flags = np.int32([1, 2, 3, 6, 7, 0, 27, 9]), np.array([1, 0, 0, 1, 1, 0, 1, 0], bool)
    triangle = [
        60 + sum((other % 3 + 1) * j for j in range(i) for other in range(j, n[i], 2)) for i in range(8)
    ]
    last = [[-1, *range(2**31 - 1 - count, 2**31 - 1, 5)][-1] for count in n.tolist()]
    pairs = np.array([[3 + i, 3 * i + 1] if flags[i] else [1, i] for i in range(8)], ml_dtypes.bfloat16)
    expected = np.int32([0, 1, 7, 8, 16, 0, 111, 19]), np.int32(triangle), np.int32(last), ~flags, pairs
    check(lambda n, flags: looping(n, flags, 3.0), [n, flags], expected, 0)


@kernel.define(results=lambda x: Like(x.shape[:1], x.dtype), groups=programs.rows, group_size=4)
def row_sums(k, x, y):
    total = k.variable(0.0)
    for i in k.spread(x.shape[1]):
        total += x[k.group, i]
    total = k.group_sum(total)
    y.store(k.group, total + x.load((k.group, 0), fill=5), where=k.item == 0)


def test_empty_arrays():
    arguments = np.ones((3, 0), np.float32), np.ones((0, 3), np.float32), np.ones((0, 2, 3), np.float32)
    expected = np.full(3, 5, np.float32), np.ones(0, np.float32), np.ones((0, 2), np.float32)
    check(lambda a, b, c: (row_sums(a), row_sums(b), zyxf.vmap(row_sums)(c)), arguments, expected)


def test_names_cannot_break_the_source():
    def function(k, item, float, größe):
        größe[k.item] = item[k.item] + float[k.item]

    function.__name__ = "void */ {{ x }} ü\n#define"
    x = np.float32([1, 2])
    check(kernel.define(results=first, groups=1, group_size=2)(function), [x, x], 2 * x)
