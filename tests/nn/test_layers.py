"""The layers: values, gradients, dtypes, batch axes, symbolic sizes and quantised weights."""

import doctest
import functools

import numpy as np
import pytest

import zyxf
import zyxf.numpy as jnp
from tests.nn.layer_cases import CASES
from tests.quantised import quantised
from tests.support import assert_close, sample
from zyxf import lax, nn, optim, random, tree
from zyxf.graph.dims import named


def built(name):
    """With random parameters, as the norms' ones and zeros would hide a mistake."""
    leaves, structure = tree.flatten(zyxf.eval_shape(CASES[name].build))
    return structure.unflatten([sample(leaf.shape, seed=n + 1) / 2 for n, leaf in enumerate(leaves)])


@functools.cache
def expected(name):
    """An input, the result, and the gradients of the sum of its sines for each parameter and the input."""
    formula, x = CASES[name].formula, sample((2, 3, *CASES[name].shape))
    arguments = tree.map(np.float64, (built(name), x))

    def slope(array, index, step=1e-5):
        middle, ends = array[index], []
        for shift in (step, -step):
            array[index] = middle + shift
            ends.append(np.sin(formula(*arguments)).sum())
        array[index] = middle
        return (ends[0] - ends[1]) / (2 * step)

    gradients = [
        np.float32([slope(array, index) for index in np.ndindex(array.shape)]).reshape(array.shape)
        for array in tree.leaves(arguments)
    ]
    return x, np.float32(formula(*arguments)), gradients


def results(name, layer, x):
    def loss(layer, x):
        y = CASES[name].call(layer, x)
        return jnp.sin(y).sum(), y

    return zyxf.grad(loss, (0, 1), has_aux=True)(layer, x)


def check(name, gradients, y):
    assert_close(y, expected(name)[1], label=name)
    for ours, theirs in zip(tree.leaves(gradients), expected(name)[2], strict=True):
        assert_close(ours, theirs, label=name)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, host):
    check(name, *results(name, built(name), host(expected(name)[0])))


@pytest.mark.slow
def test_values_and_gradients_in_kernels():
    arguments = {name: (built(name), expected(name)[0]) for name in CASES}
    program = zyxf.jit(lambda arguments: {name: results(name, *pair) for name, pair in arguments.items()})
    for name, found in program(arguments).items():
        check(name, *found)


@pytest.mark.parametrize("name", CASES)
def test_no_batch_a_symbolic_batch_and_16_bits(name, host):
    call, layer, (x, y, _) = CASES[name].call, built(name), expected(name)
    if name != "batch norm":
        assert_close(call(layer, host(x[1, 2])), y[1, 2])
    symbolic = zyxf.ShapeDtypeStruct((named("n"), named("m"), *x.shape[2:]), x.dtype)
    check(name, *zyxf.jit(functools.partial(results, name)).lower(layer, symbolic).compile()(layer, x))
    assert_close(call(layer, host(x.astype(np.float16))), y.astype(np.float16))
    for weights in (layer, tree.map(jnp.bfloat16, layer)):
        for dtype in (jnp.bfloat16, jnp.float32):
            assert zyxf.eval_shape(call, weights, x.astype(dtype)).dtype == dtype


def test_a_symbolic_sequence(host):
    key = random.key(0)
    model = (
        nn.Embedding(5, 4, key=key),
        nn.Conv(1, 4, 4, 3, 2, "SAME", key=key),
        nn.GroupNorm(2, 4, num_spatial_dims=1),
        nn.MultiHeadAttention(2, 4, key=key),
    )

    def predict(model, tokens):
        embed, convolve, normalise, attend = model
        return attend(nn.Dropout()(normalise(convolve(embed(tokens))), key=key), is_causal=True)

    program = (
        zyxf.jit(predict).lower(model, zyxf.ShapeDtypeStruct((named("n"), named("t")), np.int32)).compile()
    )
    for shape in ((1, 4), (2, 7)):
        tokens = abs(sample(shape, np.int32)) % 5
        assert_close(program(model, tokens), predict(model, tokens))


@pytest.mark.slow
def test_quantised_weights():
    key, x = random.key(0), sample((2, 3, 32))
    model = (
        nn.Embedding(4, 32, key=key),
        nn.MultiHeadAttention(2, 32, key=key),
        nn.GRUCell(32, 32, key=key),
        nn.Conv(1, 3, 2, 32, key=key),
    )
    packed, decoded = (
        tree.map(lambda p, n=n: quantised("Q4_0", p.shape)[n] if p.ndim > 1 else p, model) for n in (0, 1)
    )

    def total(x, model):
        embed, attend, cell, convolve = model
        y = convolve(cell(attend(x + embed(jnp.arange(3))), x).mT)
        return y.sum(), y

    program = zyxf.grad(total, has_aux=True)
    for ours, theirs in zip(zyxf.jit(program)(x, packed), program(x, decoded)):
        assert_close(ours, theirs)


def test_embedding(host):
    table, indices = sample((4, 3)), np.array([[1, 1], [-1, 0]])
    layer = nn.Embedding(weight=table)
    assert_close(layer(indices), table[indices])
    assert zyxf.grad(lambda layer: layer(indices).sum())(layer).weight[:, 0].tolist() == [1, 2, 0, 1]
    assert np.isnan(layer(4)).all()
    packed, decoded = quantised("Q8_0", (4, 32))
    assert nn.Embedding(4, 32, packed).weight is packed
    assert_close(nn.Embedding(weight=packed)(indices), decoded[indices])


def test_initial_parameters(host):
    key = random.key(0)
    for layer, limit in (
        (nn.Linear(100, 50, dtype=jnp.bfloat16, key=key), 0.1),
        (nn.Conv(2, 8, 50, 5, groups=2, dtype=jnp.bfloat16, key=key), 0.1),
        (nn.LSTMCell(9, 16, dtype=jnp.bfloat16, key=key), 0.25),
    ):
        values = np.concatenate([np.ravel(leaf) for leaf in tree.leaves(layer)])
        assert values.dtype == jnp.bfloat16 and abs(values).max() <= jnp.bfloat16(limit)
        assert values.astype(float).std() == pytest.approx(limit / 3**0.5, rel=0.05)
    assert float(nn.Embedding(100, 50, key=key).weight.std()) == pytest.approx(1, rel=0.05)
    assert len(tree.leaves(nn.GRUCell(2, 3, use_bias=False, key=key))) == 2


def test_norms_work_in_float32(host):
    """These squares overflow float16, and one pass over them would lose the variance even in float32."""
    x, ones = jnp.array([30000, 30016], jnp.float16), np.ones(2, np.float16)
    signs, norm = np.array([-1, 1], np.float16), nn.BatchNorm(1, channelwise_affine=False)
    assert_close(nn.LayerNorm(2, use_weight=False, use_bias=False)(x), signs)
    assert_close(nn.RMSNorm(2)(x), ones)
    assert_close(nn.GroupNorm(1, 2, num_spatial_dims=0)(x), signs)
    assert_close(norm(x[:, None], norm.init_statistics())[0][:, 0], signs)


def test_batch_norm_statistics(host):
    layer, x = nn.BatchNorm(3, momentum=0.75, dtype=jnp.bfloat16), sample((4, 2, 3)) + 5
    first = layer.init_statistics()
    y, second = layer(x, first)
    mean, variance = x.mean((0, 1)) / 4, 0.75 + x.var((0, 1), ddof=1) / 4
    assert isinstance(second, nn.RunningStatistics)
    assert_close(np.stack(second), np.stack([mean, variance]))
    assert not zyxf.grad(lambda x: layer(x, first)[1].mean.sum())(x).any()

    for inferred, same in (layer(x, second, inference=True), nn.inference_mode(layer)(x, second)):
        assert_close(inferred, (x - mean) / np.sqrt(variance + 1e-5))
        assert same is second

    mapped = zyxf.vmap(layer.replace(axis_name="batch"), (0, None), (0, None), axis_name="batch")
    assert_close(mapped(x, first)[0], y)
    assert_close(np.stack(mapped(x, first)[1]), np.stack(second))
    ours, whole = (zyxf.grad(lambda x, f=f: jnp.sin(f(x, first)[0]).sum())(x) for f in (mapped, layer))
    assert_close(ours, whole)
    with pytest.raises(TypeError, match="running statistics"):
        optim.apply_updates((layer, second), (layer, second))


def test_dropout(host):
    x, key = jnp.full((50, 40), 3, jnp.bfloat16), random.key(0)
    y = nn.Dropout(0.25)(x, key=key)
    assert y.dtype == x.dtype and set(y.ravel().tolist()) == {0, 4}
    assert float((y == 0).mean()) == pytest.approx(0.25, abs=0.03)
    assert (y != nn.Dropout(0.25)(x, key=random.key(1))).any()
    assert nn.Dropout(inference=True)(x) is x and nn.Dropout(0)(x) is x
    assert not zyxf.grad(lambda x: nn.Dropout(1)(x, key=key).sum())(x).any()


def test_attention_masks_each_example_by_its_own(host):
    layer, x = built("self-attention"), sample((2, 3, 4, 8))
    lengths = np.array([1, 4, 2])
    y = layer(x, mask=(np.arange(4) < lengths[:, None]).reshape(1, 3, 1, 1, 4))
    for n, length in enumerate(lengths):
        assert_close(y[:, n], layer(x[:, n], x[:, n, :length]))


class Classifier(nn.Module):
    conv: nn.Conv
    norm: nn.BatchNorm
    head: list

    def __init__(self, key):
        self.conv, self.norm = nn.Conv(1, 1, 8, 2, key=key), nn.BatchNorm(8, momentum=0.8)
        self.head = [nn.relu, nn.Linear(8, 2, key=random.fold_in(key, 1))]

    def __call__(self, x, statistics, key):
        x, statistics = self.norm(self.conv(x), statistics)
        activation, readout = self.head
        return readout(nn.Dropout(0.1)(activation(x), key=key, inference=key is None).mean(-2)), statistics


@pytest.mark.slow
def test_a_model_trains_with_one_trace():
    """It learns whether a signal is smooth or alternates."""
    labels = np.arange(32) % 2
    x = np.float32((1 - 2 * labels[:, None]) ** np.arange(6))[..., None] + sample((32, 6, 1)) / 4
    schedule = optim.warmup_cosine_decay_schedule(0, 0.1, 5, 60)
    matrices = functools.partial(tree.map, lambda p: p.ndim > 1)
    optimizer, traces = optim.chain(optim.clip_by_global_norm(1), optim.adamw(schedule, mask=matrices)), []

    def loss(model, statistics, key):
        logits, statistics = model(x, statistics, key)
        return -(nn.log_softmax(logits) * nn.one_hot(labels, 2)).sum(-1).mean(), statistics

    @zyxf.jit
    def step(model, statistics, state, number):
        traces.append(number)
        gradients, statistics = zyxf.grad(loss, has_aux=True)(model, statistics, random.key(number))
        updates, state = optimizer.update(gradients, state, model)
        return optim.apply_updates(model, updates), statistics, state

    model = Classifier(random.key(0))
    carry = model, model.norm.init_statistics(), optimizer.init(model)
    for number in range(60):
        carry = step(*carry, number)
    assert len(traces) == 1
    assert loss(nn.inference_mode(carry[0]), carry[1], None)[0] < 0.05 < loss(model, carry[1], None)[0]
    assert step.lower(*carry, 0).compile().kernels or zyxf.devices()[0].backend == "numpy"


@pytest.mark.parametrize(
    "name", [name for name in nn.__all__ if name[0].isupper() and name != "RunningStatistics"]
)
def test_docstring_examples(name, host):
    names = {"zyxf": zyxf, "nn": nn, "jnp": jnp, "lax": lax, "random": random, "Callable": object}
    example = doctest.DocTestParser().get_doctest(getattr(nn, name).__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


MISTAKES = {
    "nn.Linear(4, 0, key=key)": "out_features must be a positive integer, but is 0",
    "nn.Linear(4, 2, dtype=int, key=key)": "must be a real floating-point type",
    "nn.Linear(4, 2, key=key)(x)": r"\(\.\.\., 4\), but has \(2, 3\)",
    "nn.Linear(3, 2, key=key)(x * 1j)": "must be real",
    "nn.Embedding(4, 2)": "either a key",
    "nn.Embedding(4, 3, x)": r"given as \(4, 3\), but has \(2, 3\)",
    "nn.Embedding(weight=x)(x)": "must be integers",
    "nn.Conv(4, 3, 3, 1, key=key)": "1, 2 or 3",
    "nn.Conv(1, 3, 4, 1, groups=2, key=key)": "2 groups must divide",
    "nn.Conv(2, 3, 4, (1, 1, 1), key=key)": "kernel_size must be one value, or 2",
    "nn.Conv(1, 3, 4, 1, stride=0, key=key)": "stride must be a positive",
    "nn.Conv(1, 3, 4, 1, padding='full', key=key)": "no padding 'full'",
    "nn.Conv(1, 2, 4, 1, key=key)(x)": r"\(\.\.\., size, 2\), with its channels last, but has \(2, 3\)",
    "nn.Conv(1, 3, 4, 3, key=key)(x)": r"spans \(3,\), which does not fit",
    "nn.LayerNorm((3, 3))(x)": r"\(\.\.\., 3, 3\), but has \(2, 3\)",
    "nn.RMSNorm(())": "shape must be a positive integer",
    "nn.GroupNorm(2, 3, num_spatial_dims=0)": "2 groups must divide the 3",
    "nn.GroupNorm(1, 3, num_spatial_dims=2)(x)": r"size, size, 3\), but has \(2, 3\)",
    "nn.BatchNorm(3)(x, None)": "init_statistics",
    "nn.BatchNorm(3)(x, nn.BatchNorm(1).init_statistics())": r"shape \(3,\), but have \(1,\)",
    "nn.BatchNorm(3)(x[0], nn.BatchNorm(3).init_statistics())": "more than one value for each channel",
    "nn.Dropout(1.5)": "from 0 to 1",
    "nn.Dropout()(x)": "needs a key",
    "nn.MultiHeadAttention(2, 3, key=key)": "2 heads must divide query_size",
    "nn.MultiHeadAttention(3, 3, num_key_heads=2, key=key)": "2 key heads must divide",
    "nn.MultiHeadAttention(1, 3, 4, key=key)(x)": r"the key must have shape \(\.\.\., 4\)",
    "nn.MultiHeadAttention(1, 3, key=key)(x, x, x[:1])": r"\(2, 3\), \(2, 3\) and \(1, 3\)",
    "nn.MultiHeadAttention(1, 3, key=key)(x[None], mask=jnp.ones((1, 2, 2), bool))": "every axis of",
    "nn.GRUCell(3, 3, key=key)(x, x[0])": r"must have shape \(2, 3\), but has \(3,\)",
    "nn.LSTMCell(3, 3, key=key)(x, x)": r"a pair \(h, c\)",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_mistakes_are_explained(text, host):
    with pytest.raises((TypeError, ValueError), match=MISTAKES[text]):
        eval(text, {"nn": nn, "jnp": jnp, "key": random.key(0), "x": jnp.ones((2, 3))})
