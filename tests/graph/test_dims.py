import itertools
import operator
import random

import pytest

from zyxf.graph import dims

N, M = dims.named("n"), dims.named("m")
SIZES = [{"n": n, "m": m} for n, m in itertools.product([1, 2, 3, 4, 7, 12, 1000], repeat=2)]


def random_dim(generator, depth):
    """A dimension, and its value at each of `SIZES`, computed with plain integers."""
    if depth == 0:
        leaf = generator.choice(["n", "m", generator.randrange(6)])
        return dims.named(leaf) if isinstance(leaf, str) else leaf, [at.get(leaf, leaf) for at in SIZES]
    (left, lefts), (right, rights) = (random_dim(generator, generator.randrange(depth)) for _ in range(2))
    choices = [(op, op) for op in (operator.add, operator.sub, operator.mul)]
    if min(lefts) >= 0 and min(rights) >= 0:
        choices += [(dims.maximum, max), (dims.minimum, min)]
    if min(lefts) >= 0 and min(rights) > 0:
        choices += [(op, op) for op in (operator.floordiv, operator.mod, dims.ceil_div, dims.round_up)]
    symbolic, plain = generator.choice(choices)
    return symbolic(left, right), list(map(plain, lefts, rights))


def test_arithmetic_and_bounds_against_brute_force():
    generator = random.Random(0)
    for _ in range(400):
        dim, values = random_dim(generator, 4)
        assert [dims.resolve(dim, sizes) for sizes in SIZES] == values, dim
        low, high = dims.bounds(dim)
        assert low <= min(values) and max(values) <= high, dim


def test_every_proved_order_holds():
    generator, proofs = random.Random(1), 0
    for _ in range(600):
        (left, lefts), (right, rights) = (random_dim(generator, 3) for _ in range(2))
        slack = min(map(operator.sub, rights, lefts))
        assert not dims.provably_le(left + slack + 1, right), (left, right)
        proofs += dims.provably_le(left + slack, right)
    assert proofs > 100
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
