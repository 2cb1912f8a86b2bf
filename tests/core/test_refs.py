"""Mutable arrays."""

import jax
import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.support import assert_close, check, sample


def test_reads_and_writes_are_jaxs():
    def program(m, x):
        @m.jit(static_argnums=1)
        def step(refs, amount, *, total):
            refs["x"][1:] *= amount
            m.ref.addupdate(total, None, refs["x"][...].sum())
            return m.ref.swap(refs["x"], 0, refs["same"][2])

        def cubed(x):
            inner = m.new_ref(x)
            step({"x": inner, "same": m.new_ref(x)}, 3, total=m.new_ref(x[0]))
            return (m.ref.get(inner) ** 3).sum()

        refs, total = {"x": m.new_ref(x), "same": m.new_ref(x)}, m.new_ref(x[0])
        swapped = [step(refs, 2, total=total) for _ in range(2)]
        m.ref.set(refs["same"], 1, x[0])
        return swapped, refs["x"][...], refs["same"][...], m.freeze(total), m.grad(cubed)(x)

    check(program, sample(3))


def test_a_ref_from_outside_takes_only_values_that_a_transform_leaves_plain(host):
    seen = zyxf.new_ref(jnp.zeros(()))

    def noting(prepare):
        def function(x):
            seen[...] += prepare(x)
            return x * x

        return function

    assert zyxf.grad(noting(zyxf.lax.stop_gradient))(3.0) == 6 and seen[...] == 3
    with pytest.raises(ValueError, match="derivative would be lost"):
        zyxf.grad(noting(jnp.sin))(3.0)
    with pytest.raises(ValueError, match="differ along the axis"):
        zyxf.vmap(noting(jnp.sin))(jnp.ones(2))
    assert seen[...] == 3


def test_loops_branches_and_calls_close_over_refs():
    def program(m, x):
        def total(x):
            sums, scale = m.new_ref(x * 0), m.new_ref(x[0])

            def add(i):
                sums[i] += m.numpy.sin(x[i] * scale[...])

            def step(carry, i):
                add(i)
                scale[...] *= x[i]
                return carry + sums[i], sums[0]

            carry, rows = m.lax.scan(step, x[1], np.arange(3))
            m.jit(add)(0)
            m.lax.fori_loop(0, 2, lambda i, _: add(i), None)
            return (sums[...] * rows).sum() + carry * scale[...]

        count = m.new_ref(np.int32(6))
        m.lax.cond(x[0] > x[1], lambda: m.ref.set(count, None, -count[...]), lambda: None)
        m.lax.switch(1, [lambda: None, lambda: m.ref.addupdate(count, None, 10)])
        return m.value_and_grad(total)(x), count[...]

    check(program, sample(3))


def test_a_write_in_a_branch_or_a_checkpoint_is_differentiated_and_mapped(host):
    def function(x):
        ref = zyxf.new_ref(x)
        zyxf.lax.cond(x > 0, lambda: zyxf.ref.set(ref, None, ref[...] * x), lambda: None)
        zyxf.checkpoint(lambda: zyxf.ref.addupdate(ref, None, ref[...]))()
        return ref[...]

    # JAX differentiates neither.
    assert zyxf.vmap(zyxf.grad(function))(jnp.array([-3.0, 3.0])).tolist() == [2, 12]


def test_the_condition_of_a_while_loop_sees_the_writes_of_its_body():
    count = zyxf.new_ref(np.int32(0))

    def step(steps):
        count[...] += 2
        return steps + 1

    steps = zyxf.lax.while_loop(lambda steps: (count[...] < 5) & (steps < 10), step, 0)
    assert (steps, count[...]) == (3, 6)


def test_a_jitted_function_keeps_its_trace_of_the_refs_that_it_closes_over(host):
    refs, traces = [zyxf.new_ref(jnp.zeros(())), zyxf.new_ref(jnp.ones(()))], []

    @zyxf.jit(static_argnums=0)
    def add(times):
        refs[0][...] += times * refs[1][...]
        traces.append(times)

    add(1), add(1), zyxf.ref.set(refs[1], None, 10.0), add(1), add(2)
    zyxf.jit(lambda: zyxf.checkpoint(lambda: add(2))())()
    assert zyxf.freeze(refs[0]) == 52 and traces[:2] == [1, 2]
    refs[0] = zyxf.new_ref(jnp.zeros(()))
    add(1)
    assert refs[0][...] == 10


def test_views_and_mapped_refs():
    def program(m, x):
        def halve(column, k):
            column[1:] *= k
            return column[...].sum()

        ref = m.new_ref(x)
        view = ref.at[1:].at[:, 2]
        view[0] = x[0, 0]
        m.ref.addupdate(ref.at[:2, 0], None, x[:2, 1])
        return m.vmap(halve, (1, 0))(ref, x[0]), view[...], ref[...]

    check(program, sample((3, 4)))


def test_a_ref_outlives_donation():
    x = jnp.arange(4.0) + 1
    ref, double = zyxf.new_ref(x), zyxf.jit(lambda x: 2 * x, donate_argnums=0)
    double(x), double(ref[...]), zyxf.jit(lambda ref: 2 * ref[...], donate_argnums=0)(ref)
    assert ref[...].tolist() == [1, 2, 3, 4]


def test_eval_shape_writes_nothing(host):
    ref = zyxf.new_ref(np.ones(2, np.int32))
    assert zyxf.eval_shape(lambda ref: zyxf.ref.swap(ref, None, 5), ref).shape == (2,)
    assert isinstance(ref, zyxf.Ref) and isinstance(zyxf.typeof(ref), zyxf.ref.AbstractRef)
    assert (repr(ref), repr(zyxf.typeof(ref))) == ("Ref([1, 1], dtype=int32)", "Ref{int32[2]}")


def test_a_compiled_function_reads_and_writes_refs():
    def program(m, x):
        total, scale = m.new_ref(x[0]), m.new_ref(x[1])

        def step(ref, times, *, shift):
            ref[1:] *= times * scale[...]
            total[...] += ref[...].sum()
            return {"first": ref[0] + shift}

        first, second = m.new_ref(x), m.new_ref(2 * x)
        lowered = m.jit(step, static_argnums=1).lower(first, 3, shift=x[2])
        if m is zyxf:  # JAX's `out_info` raises here.
            assert lowered.out_info["first"].shape == () and lowered.out_tree.num_leaves == 1
        untouched, compiled = (first[...], total[...]), lowered.compile()
        results = [compiled(first, shift=x[2])]
        scale[...] = x[2]
        results += [compiled(second, shift=x[0]), m.jit(lambda: 2 * total[...]).lower().compile()()]
        m.jit(lambda ref: m.ref.set(ref, 0, x[2])).lower(first).compile()(second)
        return untouched, results, first[...], second[...], total[...]

    zyxf.tree.map(assert_close, program(zyxf, sample(3)), jax.device_get(program(jax, sample(3))))


def test_tracing_a_function_that_closes_over_refs_writes_nothing(host):
    ref, other = zyxf.new_ref(jnp.ones(2)), zyxf.new_ref(jnp.ones(()))

    def function(x):
        ref[...] += x * other[...]
        return ref[:1]

    expected = zyxf.ShapeDtypeStruct((1,), jnp.float32)
    graph, shape = zyxf.make_jaxpr(function, return_shape=True)(1.0)
    assert shape == zyxf.eval_shape(function, 1.0) == zyxf.jit(function).eval_shape(1.0) == expected
    assert [x.shape for x in graph.in_avals] == [(), (2,), ()]
    assert [x.shape for x in graph.out_avals] == [(1,), (2,)]
    assert len(zyxf.make_jaxpr(lambda ref: zyxf.ref.swap(ref, 0, 5.0))(ref).out_avals) == 2
    assert zyxf.jit(lambda: ref[0] + zyxf.eval_shape(function, 1.0).size)() == 2
    assert ref[...].tolist() == [1, 1]


def test_jvp_writes_tangents_to_a_ref():
    def program(m, x):
        def function(ref, scale, y):
            ref[1:] = m.numpy.sin(ref[:2] * y) * scale[...]
            return (ref[...] ** 2).sum()

        def both(x):
            refs = [m.new_ref(part) for part in (x, x[0], x + 1, x[1])]
            primals, tangents = (*refs[:2], x[2]), (*refs[2:], x[0])
            plain = m.jvp(function, primals, tangents)
            with_aux = m.jvp(lambda *args: (function(*args), x), primals, tangents, has_aux=True)
            return plain, with_aux, [ref[...] for ref in refs]

        return both(x), m.jit(both)(x)

    check(program, sample(3))


def closing_rule(ref):
    function = zyxf.custom_jvp(lambda x: x * ref[0])
    function.defjvps(None)
    return function


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda r: zyxf.export.export(zyxf.jit(lambda: r[0]))(), NotImplementedError, "cannot be exported"),
        (lambda r: zyxf.jit(lambda: r[0]).lower().compile().save(""), NotImplementedError, "cannot be saved"),
        (lambda r: zyxf.jit(lambda a: a[0] + r[0]).lower(r), ValueError, "both takes"),
        (lambda r: zyxf.jvp(lambda a: a[0], (r,), (r,)), ValueError, "twice"),
        (lambda r: zyxf.jvp(lambda a: a[0], (r,), (r[...],)), TypeError, "must have the structure"),
        (lambda r: zyxf.jit(lambda a: a[0] + r[0])(r), ValueError, "both takes"),
        (lambda r: zyxf.vmap(lambda a: a[...] + r[0])(r), ValueError, "both takes"),
        (lambda r: zyxf.vmap(lambda a, b: None)(r, r), ValueError, "twice"),
        (lambda r: zyxf.jit(closing_rule(r))(1.0), NotImplementedError, "closes over"),
        (
            lambda r: zyxf.lax.while_loop(lambda _: zyxf.ref.swap(r, 0, 1) < 0, abs, 0),
            NotImplementedError,
            "cannot write",
        ),
        (lambda r: zyxf.freeze(r.at[0]), TypeError, "whole Ref"),
        (lambda r: zyxf.jit(lambda a, b: None)(r, r), ValueError, "twice"),
        (lambda r: zyxf.jit(lambda r: r)(r), TypeError, "must be an array"),
        (lambda r: zyxf.jit(lambda r: r[0]).lower(r).compile()(r[...]), TypeError, "compiled for"),
        (lambda r: zyxf.jit(lambda r: r[0], out_shardings=r.sharding)(r), NotImplementedError, "shardings"),
        (lambda r: zyxf.ref.set(r, 0, 0.5), ValueError, "cannot take values of float32"),
        (lambda r: zyxf.ref.get(r[...]), TypeError, "Expected a Ref"),
        (lambda r: (zyxf.ref.freeze(r), r[0]), RuntimeError, "frozen"),
    ],
)
def test_mistake(use, error, message, host):
    with pytest.raises(error, match=message):
        use(zyxf.ref.new_ref(jnp.arange(2)))


def test_an_empty_ref_is_written_and_then_freed(host):
    for module in (zyxf, zyxf.ref):
        ref = module.empty_ref(zyxf.typeof(jnp.ones(3, jnp.int8)))
        ref[zyxf.ds(jnp.array(1), 2)] = 7
        assert ref[1:].tolist() == [7, 7] and ref.dtype == jnp.int8
        module.free_ref(ref)
        with pytest.raises(RuntimeError, match="can no longer be used"):
            ref[0]
