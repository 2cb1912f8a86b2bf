import numpy as np
import pytest

import zyxf.numpy as jnp
from tests.support import check, listed, sample
from zyxf.core.tracing import trace_body
from zyxf.graph import dims, dtypes
from zyxf.graph.types import ArrayType

MODES = [
    "constant",
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "linear_ramp",
    "maximum",
    "minimum",
    "mean",
    "median",
]


def test_axes():
    def program(m, t):
        jnp, v = m.numpy, t[0, 0]
        return {
            "reshape": (
                t.reshape(-1, 2),
                t.reshape((5, 6), order="F"),
                t[:0].reshape(-1, 5),
                v[:1].reshape(()),
            ),
            "ravel": (t.ravel(), t.flatten("F")),
            "ones": (jnp.expand_dims(t, (0, -1)), t[:1, :1].squeeze(), t[:1, :1].squeeze(-2)),
            "transpose": (t.T, t.mT, t.transpose(1, -1, 0), t.transpose([1, 0, 2]), t.swapaxes(0, -1)),
            "moveaxis": (jnp.moveaxis(t, 0, -1), jnp.moveaxis(t, (0, 1), (-1, 0))),
            "broadcast": (jnp.broadcast_to(1, 3), listed(jnp.broadcast_arrays(v, t[..., :1]))),
            "atleast": (jnp.atleast_1d(v[0]), jnp.atleast_2d(v), jnp.atleast_3d(v, t[0])),
        }

    check(program, sample((2, 3, 5)))


def test_joining_and_splitting():
    def program(m, x, n):
        jnp, v = m.numpy, x[0]
        return {
            "concatenate": (jnp.concatenate([x, n, x[:, :0]], -1), jnp.concatenate([x, v], None, int)),
            "rows": (jnp.concatenate(x), jnp.stack(x, 1), list(x)),
            "stack": (jnp.stack([x, n], -1), jnp.stack([1, 2])),
            "named": (jnp.hstack([1, v]), jnp.hstack([x, x]), jnp.vstack([v, x]), jnp.dstack([x, x])),
            "columns": jnp.column_stack([x[:, 0], x]),
            "append": (jnp.append(n, 1), jnp.append(x, x, 0)),
            "split": (jnp.split(x, 3), jnp.split(x, [1, 1], -1), jnp.array_split(v, 3), jnp.hsplit(x, [2])),
            "unstack": jnp.unstack(x.T, axis=1),
        }

    check(program, sample((3, 5)), sample((3, 5), np.int8))


def test_rearranging():
    def program(m, x, counts):
        jnp = m.numpy
        return {
            "flip": (jnp.flip(x), jnp.flip(x, -1), jnp.flipud(x)),
            "roll": (jnp.roll(x, 4), jnp.roll(x, (1, -7), (0, 1)), jnp.roll(x[:0], 1)),
            "traced roll": (jnp.roll(x, counts[1] - 9, 1), m.vmap(lambda n: jnp.roll(x, n, 1))(counts)),
            "tile": (jnp.tile(x, 2), jnp.tile(x, (2, 1, 2)), jnp.tile(x, 0), jnp.tile(1.0, 2)),
            "repeat": (x.repeat(2), x.repeat(3, 0), x.repeat(np.array([0, 2, 1]), 0)),
            "traced repeat": [x.repeat(counts, 0, total_repeat_length=length) for length in (1, 7)],
            "diff": (jnp.diff(x), jnp.diff(x, 2, 0, 0, x), jnp.diff(x > 0), jnp.diff(x, 7)),
            "gradient": m.grad(lambda x: (jnp.roll(x, counts[0], 0).repeat(2, 1)[0] ** 2).sum())(x),
        }

    check(program, sample((3, 5)), np.array([2, 3, 0], np.int32))


@pytest.mark.slow
def test_pad():
    def program(m, x, n):
        pad = m.numpy.pad
        return {
            "wider than the array": {mode: pad(x, ((7, 2), (0, 11)), mode) for mode in MODES},
            "integers": {mode: pad(n, 2, mode) for mode in ("constant", "linear_ramp", "mean")},
            "values": (pad(x, (1, 2), constant_values=x[0, 0]), pad(x, 1, constant_values=((1, 2), (3, 4)))),
            "odd": [pad(x[0], (7, 11), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
            "options": (pad(x, 2, "linear_ramp", end_values=(1, 2)), pad(x, 1, "mean", stat_length=(1, 2))),
            "small": (pad(x[:0], 1), pad(x[0, 0], 1), pad(x[:1], 2, "reflect")),
            "gradient": m.grad(lambda x: (pad(x, 2, "reflect") ** 2).sum())(x),
        }

    check(program, sample((3, 5)), sample((5,), np.int32))


def test_keys_move_like_other_elements():
    def program(m, mask):
        jnp, keys = m.numpy, m.random.split(m.random.key(0), 4)
        moved = [
            keys.reshape(2, 2).T,
            jnp.stack([keys, jnp.flip(keys)]),
            jnp.concatenate([keys, jnp.roll(keys, 1)]),
            jnp.where(mask, keys, keys[0]),
            jnp.array([keys[1], keys[0]]),
        ]
        return [m.random.key_data(keys) for keys in moved], keys == keys[1], keys != keys[1]

    check(program, np.array([False, True, False, True]))


def test_symbolic_sizes():
    n = dims.named("n")
    cases = [
        (lambda x: x.mean(0) + x.var(0) + x.sum(0) / n, (6,)),
        (lambda x: x.reshape(-1), (6 * n,)),
        (lambda x: x.reshape(-1, 2, 3), (n, 2, 3)),
        (lambda x: jnp.tril(x @ x.T) + jnp.eye(n) + jnp.zeros(n), (n, n)),
        (lambda x: jnp.einsum("ij,kj,kl->il", x, x, x), (n, 6)),
        (lambda x: jnp.pad(x, 1, "edge"), (n + 2, 8)),
        (lambda x: jnp.split(jnp.concatenate([x, jnp.roll(x, 1, 0)]), 2)[1], (n, 6)),
        (lambda x: jnp.diag(x @ x.T) + jnp.arange(n) + jnp.linspace(0, 1, n), (n,)),
    ]
    traced = trace_body(
        lambda x: [case(x) for case, _ in cases], [ArrayType((n, 6), dtypes.FLOAT32)], "cases"
    )
    assert [result.shape for result in traced.graph.output_types] == [shape for _, shape in cases]


def test_structured_arrays_need_no_gather_and_no_host_constant():
    def program(x):
        ranges = (
            jnp.arange(1.0, 5),
            jnp.linspace(0, 1, 4),
            jnp.eye(4),
            jnp.tril(x),
            jnp.diag(x),
            jnp.diag(x[0]),
        )
        return [*ranges, jnp.roll(x, 1), jnp.tile(x, 2), x.repeat(2), jnp.pad(x, 2, "reflect")]

    traced = trace_body(program, [ArrayType((4, 4), dtypes.FLOAT32)], "program")
    assert not traced.captures
    assert "gather" not in {node.primitive.name for node in traced.graph.nodes}
