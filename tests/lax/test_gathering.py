import numpy as np
import pytest

from tests.support import check, check_unjitted, sample
from zyxf import lax

X = sample((4, 5, 3))
STARTS = np.array([[[0, 1], [3, 2]], [[-1, 0], [1, 9]], [[2, 2], [0, 3]], [[1, 0], [9, 9]]], np.int32)
# The dimension numbers, the window, and how many axes are indexed.
CASES = [
    (((2,), (0, 1), (0, 1)), (1, 1, 3), 2),
    (((0, 2, 4), (), (1, 0)), (2, 2, 2), 2),
    (((1,), (2,), (1,), (0,), (0,)), (1, 3, 1), 1),
]


def windows(m, x, starts, case, mode, updates=("add",)):
    numbers, sizes, count = case
    starts, update_numbers = starts[..., :count], m.lax.ScatterDimensionNumbers(*numbers)

    def read(x):
        return m.lax.gather(x, starts, m.lax.GatherDimensionNumbers(*numbers), sizes, mode=mode, fill_value=2)

    scatters = [getattr(m.lax, f"scatter_{update}") for update in updates]
    written = [scatter(x, starts, read(x) + 1, update_numbers, mode=mode) for scatter in scatters]
    return read(x), written, m.grad(lambda x: (read(x) ** 2).sum())(x)


@pytest.mark.slow
def test_every_layout_mode_and_update():
    def program(m, x, starts):
        updates = ("add", "sub", "mul", "min", "max")
        results = [windows(m, x, starts, case, mode, updates) for case in CASES for mode in ("clip", "fill")]
        unsigned = [windows(m, x, starts.astype(np.uint8), CASES[1], mode) for mode in ("clip", "fill")]
        return results, unsigned

    check_unjitted(program, X, STARTS)


@pytest.mark.slow
def test_as_kernels():
    def program(m, x, starts):
        rows = m.numpy.array([[2], [7], [0]])
        read = m.lax.GatherDimensionNumbers((1, 2), (0,), (0,))
        return (
            m.vmap(lambda s: windows(m, x, s, CASES[1], "fill"))(m.numpy.stack([starts, starts - 1])),
            [m.lax.gather(x, rows, read, (1, 2, 3), mode=mode) for mode in (None, "fill")],
            m.lax.scatter(x, rows, x[:3, :2] * 2, m.lax.ScatterDimensionNumbers((1, 2), (0,), (0,))),
            m.lax.index_take(x, (rows[:, 0], rows[:, 0] - 1), (0, 2)),
        )

    check(program, X, STARTS)


@pytest.mark.parametrize(
    ("numbers", "sizes", "message"),
    [
        (((2,), (0, 1), (0,)), (1, 1, 3), "one entry for each indexed axis"),
        (((2,), (0, 1), (0, 0)), (1, 1, 3), "must be distinct"),
        (((2,), (0,), (0, 1)), (1, 1, 3), "Each axis of the operand"),
        (((2,), (0, 1), (0, 1)), (1, 1, 4), "must fit in the operand"),
        (((2,), (0, 1), (0, 1)), (2, 1, 3), "size 1 along the axes that it drops"),
    ],
)
def test_bad_dimension_numbers(numbers, sizes, message):
    with pytest.raises(TypeError, match=message):
        lax.gather(X, STARTS, lax.GatherDimensionNumbers(*numbers), sizes)


def test_bad_updates_and_modes():
    numbers = lax.ScatterDimensionNumbers(*CASES[0][0])
    with pytest.raises(TypeError, match="one window for each start"):
        lax.scatter_add(X, STARTS, X, numbers)
    with pytest.raises(ValueError, match="mode must be"):
        lax.scatter_add(X, STARTS, X[:, :2], numbers, mode="wrap")
