import itertools
import operator
import random

import pytest

from tests.branch_coverage import Watched
from zyxf.graph import dims

N, M = dims.named("n"), dims.named("m")
SIZES = [{"n": n, "m": m} for n, m in itertools.product([1, 2, 3, 4, 7, 12, 1000], repeat=2)]


# What only spells, compares, hashes or solves dimensions, and so rewrites none.
NOT_ARITHMETIC = {
    *(
        "strict_comparisons",
        "__eq__",
        "__hash__",
        "__reduce__",
        "__bool__",
        "__index__",
        "_is_called_by_user",
        "_undecided",
    ),
    *("__le__", "__lt__", "__ge__", "__gt__", "_decide_le", "_solve", "solve_sizes", "resolve_within"),
    *("estimate", "factors", "size_names"),
}


def random_dim(dims, generator, depth):
    """A dimension, and its value at each of `SIZES`, computed with plain integers."""
    if depth == 0:
        leaf = generator.choice(["n", "m", generator.randrange(-3, 6)])
        return dims.named(leaf) if isinstance(leaf, str) else leaf, [at.get(leaf, leaf) for at in SIZES]
    (left, lefts), (right, rights) = (
        random_dim(dims, generator, generator.randrange(depth)) for _ in range(2)
    )
    choices = [(op, op) for op in (operator.add, operator.sub, operator.mul)]
    choices += [(dims.maximum, max), (dims.minimum, min)]
    # A quotient by a named size needs operands of known signs: `sizing.conditions` checks any others.
    has_signs = dims.provably_lt(0, right) or dims.provably_lt(right, 0)
    has_signs = has_signs and (
        isinstance(right, int) or dims.provably_le(left, 0) or dims.provably_le(0, left)
    )
    if has_signs or (min(lefts) >= 0 and min(rights) > 0):
        choices += [(op, op) for op in (operator.floordiv, operator.mod)]
    if min(lefts) >= 0 and min(rights) > 0:
        choices += [(dims.ceil_div, lambda x, y: -(-x // y)), (dims.round_up, lambda x, y: x + -x % y)]
    symbolic, plain = generator.choice(choices)
    return symbolic(left, right), list(map(plain, lefts, rights))


def check_arithmetic(dims):
    generator = random.Random(0)
    for _ in range(400):
        dim, values = random_dim(dims, generator, 3)
        assert [dims.resolve(dim, sizes) for sizes in SIZES] == values, dim
        low, high = dims.bounds(dim)
        assert low <= min(values) and max(values) <= high, dim
        assert eval(str(dim), dict(SIZES[10])) == values[10], dim
        assert abs(values[10]) <= dims.resolve(dims.magnitude(dim), SIZES[10]), dim
        assert all(value % (dims.common_factor(dim) or 1) == 0 for value in values), dim
        swapped = dims.substitute(dim, {"n": dims.named("m"), "m": dims.named("n")})
        assert dims.resolve(swapped, {"n": SIZES[10]["m"], "m": SIZES[10]["n"]}) == values[10], dim


def check_proofs(dims):
    generator, proofs = random.Random(1), 0
    for _ in range(400):
        (left, lefts), (right, rights) = (random_dim(dims, generator, 3) for _ in range(2))
        slack = min(map(operator.sub, rights, lefts))
        assert not dims.provably_le(left + slack + 1, right), (left, right)
        proofs += dims.provably_le(left + slack, right)
        if dims.divides(right, left):
            quotient = dims.exact_quotient(left, right)
            assert [dims.resolve(quotient, at) * y for at, y in zip(SIZES, rights)] == lefts, (left, right)
    assert proofs > 100


def test_every_branch_of_the_arithmetic_is_taken_and_right():
    watched = Watched(dims)
    check_arithmetic(watched.module)
    check_proofs(watched.module)
    n = watched.module.named("n")
    assert n.__add__(0.5) is n.__mul__(0.5) is NotImplemented
    assert watched.module.spell(0, str) == "0"
    assert [watched.module.is_fixed_within(dim, 3) for dim in (3, 4, n % 3)] == [True, False, False]
    assert watched.module.fixed(3) == 3
    with pytest.raises(AssertionError, match="taken for a fixed one"):
        watched.module.fixed(n % 3)
    assert watched.unseen(NOT_ARITHMETIC) == set()


def test_quotients_and_extremes_are_bounded_by_their_operands():
    assert 16 * (N // 16) <= N <= dims.round_up(N, 16) and dims.minimum(N, 5) <= 5


def test_equal_polynomials_have_one_form():
    assert (N + M) * (N - M) == N * N - M * M
    assert (6 * N * M + 4 * M) // (2 * M) == 3 * N + 2
    assert ((4 * N + 3) // 4, (4 * N + 3) % 4, N - N) == (N, 3, 0)
    assert dims.exact_quotient(N * N - 1, N + 1) == N - 1
    assert dims.exact_quotient(N + 1, N) is None


def test_an_order_is_proved_or_raises():
    assert N * M >= N and N + 1 > N and not N < 1
    with pytest.raises(TypeError, match="n <= m depends on sizes"):
        operator.le(N, M)


def test_solving_for_sizes():
    assert dims.solve_sizes([(2 * N, 3), (M, N + M)], [(8, 3), (5, 9)]) == {"n": 4, "m": 5}
    with pytest.raises(TypeError, match=r"shape \(n,\).*got shape \(3,\)"):
        dims.solve_sizes([(N,), (N,)], [(2,), (3,)])
