import numpy as np
import pytest

from tests.support import check, check_unjitted, sample
from zyxf import lax

X, UPDATE = sample((4, 5, 3)), sample((2, 3, 3), seed=1)
# In range, from the end, and beyond each end.
STARTS = np.int32([[1, 2, 0], [-3, -4, 1], [9, -9, -1], [3, 4, 0]])


def test_starts_wrap_and_clamp():
    def program(m, x, update, starts):
        return [
            (m.lax.dynamic_slice(x, start, (2, 3, 3)), m.lax.dynamic_update_slice(x, update, tuple(start)))
            for start in starts
        ]

    check_unjitted(program, X, UPDATE, STARTS)


def test_forms_along_one_axis():
    def program(m, x, i):
        lax = m.lax
        return [
            lax.dynamic_slice_in_dim(x, i, 2, axis=-2),
            lax.dynamic_slice_in_dim(x, i, 2, allow_negative_indices=False),
            lax.dynamic_index_in_dim(x, i, 2),
            lax.dynamic_index_in_dim(x, 7, keepdims=False),
            lax.dynamic_update_slice_in_dim(x, -x[:, :2], i, 1),
            lax.dynamic_update_index_in_dim(x, -x[:, 0], i, 1),
            lax.dynamic_update_index_in_dim(x, -x[:1], i, 0),
        ]

    check(program, X, np.int32(-2))


def test_whole_empty_and_scalar_blocks_and_index_dtypes():
    def program(m, x, long, huge):
        lax = m.lax
        return [
            lax.dynamic_slice(x, (1, 1, 1), x.shape),
            lax.dynamic_slice(x, (1, 1, 1), (2, 0, 3)),
            lax.dynamic_slice(x[0, 0, 0], (), ()),
            lax.dynamic_update_slice(x, -x, (1, 1, 1)),
            lax.dynamic_update_slice(x, x[:0], (1, 1, 1)),
            lax.dynamic_slice(long, (np.uint8(120),), (3,)),
            lax.dynamic_slice(long, (huge,), (3,)),
            lax.dynamic_slice(long, (np.int16(-5),), (3,)),
        ]

    check_unjitted(program, X, np.arange(300, dtype=np.int32), np.uint32(2**32 - 1))


def move_block(m, x, update, start):
    block = m.lax.dynamic_slice(x, start[::-1], update.shape)
    return m.lax.dynamic_update_slice(x, m.numpy.sin(block) * update, start)


def test_derivatives_to_second_order():
    def program(m, x, update, start):
        gradient = m.grad(lambda x, update: (move_block(m, x, update, start) ** 2).sum(), (0, 1))
        return m.jvp(gradient, (x, update), (x[::-1], -update))

    check(program, X, UPDATE, STARTS[2])


@pytest.mark.parametrize("in_axes", [(1, None, None), (None, 3, None), (None, None, 0), (0, 1, 0)])
def test_batching(in_axes):
    def program(m, *operands):
        return m.vmap(lambda *lane: move_block(m, *lane), in_axes)(*operands)

    x, update = (
        one if axis is None else np.stack([one + lane for lane in range(4)], axis)
        for one, axis in zip((X, UPDATE), in_axes)
    )
    check_unjitted(program, x, update, STARTS[0] if in_axes[2] is None else STARTS)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.dynamic_slice(X, (0, 0, 0), (5, 1, 1)), TypeError, r"\(5, 1, 1\) does not fit in"),
        (lambda: lax.dynamic_slice(X, (0, 0), (1, 1, 1)), ValueError, "an entry for each axis"),
        (lambda: lax.dynamic_slice(X, 0, (1, 1, 1)), TypeError, "a sequence or a vector"),
        (lambda: lax.dynamic_index_in_dim(X, 1.0), TypeError, r"\[dynamic_index_in_dim\].*integer scalar"),
        (lambda: lax.dynamic_index_in_dim(X, -1, allow_negative_indices=False), ValueError, "is negative"),
        (lambda: lax.dynamic_update_slice(X, X[0], (0, 0, 0)), TypeError, "the same rank"),
        (lambda: lax.dynamic_update_slice(X, X > 0, (0, 0, 0)), TypeError, "one dtype"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
