"""What a workload is, and those that the defaults were tuned on.

Each takes the framework's module, `zyxf` or `jax`, so both run the same source.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from benchmarks import models
from benchmarks.inputs import Labels, Normal, Setting


class Program(NamedTuple):
    function: Callable[..., Any]
    # A description from `benchmarks.inputs` for each array among the arguments.
    inputs: tuple[Any, ...]
    # Whether a GPU multiplies matrices in bfloat16 or TF32 here.
    reduced_precision: bool = False
    # Whether it returns a loss, and then a new value for its first argument.
    is_step: bool = False
    # Whether it needs 64-bit types.
    x64: bool = False
    # From a result, on the host, to what must agree. The signs of eigenvectors need not, for example.
    compared: Callable[[Any], Any] = lambda result: result


Workload = Callable[[Any, Setting], Program]


class Family(dict[str, Workload]):
    def add(self, function: Workload) -> Workload:
        self[function.__name__] = function
        return function


WORKLOADS = Family()
workload = WORKLOADS.add


def _step(fw: Any, loss: Callable[..., Any], *inputs: Any) -> Program:
    return Program(models.sgd_step(fw, loss), inputs, reduced_precision=True, is_step=True)


@workload
def gelu_chain(fw: Any, setting: Setting) -> Program:
    x = Normal(*setting.sizes(gpu=(2**26,), cpu=(2**22,)))
    return Program(lambda x, y: fw.nn.gelu(x * y + 1), (x, x))


@workload
def softmax(fw: Any, setting: Setting) -> Program:
    x = Normal(*setting.sizes(gpu=(16384, 4096), cpu=(1024, 4096)))
    return Program(lambda x: fw.nn.softmax(x), (x,))


@workload
def layernorm_grad(fw: Any, setting: Setting) -> Program:
    rows, width = setting.sizes(gpu=(16384, 4096), cpu=(1024, 4096))

    def gradients(x: Any, gain: Any, bias: Any, cotangent: Any) -> Any:
        return fw.vjp(partial(models.layer_norm, fw), x, gain, bias)[1](cotangent)

    return Program(gradients, (Normal(rows, width), Normal(width), Normal(width), Normal(rows, width)))


@workload
def transpose_add(fw: Any, setting: Setting) -> Program:
    x = Normal(*setting.sizes(gpu=(8192, 8192), cpu=(2048, 2048)))
    return Program(lambda x, y: x.T + y, (x, x))


@workload
def column_sum(fw: Any, setting: Setting) -> Program:
    x = Normal(*setting.sizes(gpu=(65536, 1024), cpu=(4096, 1024)))
    return Program(lambda x: x.sum(0), (x,))


@workload
def matmul_f32(fw: Any, setting: Setting) -> Program:
    x = Normal(*setting.sizes(gpu=(4096, 4096), cpu=(1024, 1024)))
    return Program(lambda a, b: fw.numpy.matmul(a, b, precision="highest"), (x, x))


@workload
def dense_gelu(fw: Any, setting: Setting) -> Program:
    m, k, n = setting.sizes(gpu=(8192, 4096, 4096), cpu=(1024, 1024, 1024))
    inputs = tuple(Normal(*shape, dtype=setting.half) for shape in ((m, k), (k, n), (n,)))
    return Program(lambda x, w, b: fw.nn.gelu(x @ w + b), inputs, reduced_precision=True)


@workload
def attention_grad(fw: Any, setting: Setting) -> Program:
    x = Normal(*setting.sizes(gpu=(8, 16, 2048, 64), cpu=(1, 4, 512, 64)), dtype=setting.half)

    def output_and_gradients(q: Any, k: Any, v: Any, cotangent: Any) -> Any:
        output, pullback = fw.vjp(partial(models.causal_attention, fw), q, k, v)
        return output, pullback(cotangent)

    return Program(output_and_gradients, (x, x, x, x), reduced_precision=True)


def _mlp_inputs(setting: Setting, batch: int) -> tuple[Any, ...]:
    pixels, width, classes = setting.sizes((784, 128, 10))
    params = models.dense_params(pixels, width), models.dense_params(width, classes)
    return params, Normal(batch, pixels), Labels(batch, classes=classes)


@workload
def mlp_step(fw: Any, setting: Setting) -> Program:
    return _step(fw, partial(models.mlp_loss, fw), *_mlp_inputs(setting, *setting.sizes((128,))))


@workload
def per_example_clip(fw: Any, setting: Setting) -> Program:
    def clipped_gradient(params: Any, x: Any, label: Any) -> Any:
        gradients = fw.grad(partial(models.mlp_loss, fw))(params, x, label)
        norm = fw.numpy.sqrt(sum((g * g).sum() for g in fw.tree.leaves(gradients)))
        return fw.tree.map(lambda g: g / fw.numpy.maximum(norm, 1), gradients)

    def mean_gradient(params: Any, x: Any, labels: Any) -> Any:
        gradients = fw.vmap(clipped_gradient, in_axes=(None, 0, 0))(params, x, labels)
        return fw.tree.map(lambda g: g.mean(0), gradients)

    inputs = _mlp_inputs(setting, *setting.sizes(gpu=(1024,), cpu=(128,)))
    return Program(mean_gradient, inputs, reduced_precision=True)


def _lanes(setting: Setting) -> int:
    """How many independent small problems a loop solves at once."""
    return setting.sizes(gpu=(16384,), cpu=(1024,))[0]


def _pendulums(fw: Any, setting: Setting) -> Program:
    final_states = fw.vmap(partial(models.pendulum_after, fw, *setting.sizes((1000,))), in_axes=(0, None))
    # None starts near the top of its swing, where rounding would decide which way it falls.
    return Program(final_states, (Normal(_lanes(setting), 2, scale=0.4), Normal(scale=0.01, mean=0.1)))


@workload
def ode_scan(fw: Any, setting: Setting) -> Program:
    return _pendulums(fw, setting)


@workload
def ode_scan_grad(fw: Any, setting: Setting) -> Program:
    solver = _pendulums(fw, setting)
    return Program(fw.grad(lambda *inputs: (solver.function(*inputs) ** 2).sum(), (0, 1)), solver.inputs)


@workload
def newton_while(fw: Any, setting: Setting) -> Program:
    def solve(target: Any) -> Any:
        return models.newton_root(fw, lambda x: x**3 + x - target, target)

    return Program(fw.vmap(solve), (Normal(_lanes(setting), scale=100),))


@workload
def lstm_step(fw: Any, setting: Setting) -> Program:
    steps, batch, width = setting.sizes(gpu=(256, 64, 256), cpu=(64, 16, 128))
    params = models.dense_params(width, 4 * width), Normal(width, 4 * width, scale=width**-0.5)
    sequence = Normal(steps, batch, width)
    return _step(fw, partial(models.lstm_loss, fw), params, sequence, sequence)


@workload
def convnet_step(fw: Any, setting: Setting) -> Program:
    batch, side, width, classes = setting.sizes(gpu=(256, 32, 64, 10), cpu=(16, 32, 16, 10))
    images, labels = Normal(batch, side, side, 3, dtype=setting.half), Labels(batch, classes=classes)
    return _step(
        fw, partial(models.convnet_loss, fw), models.convnet_params(3, width, classes), images, labels
    )


def gpt_layers_and_heads(setting: Setting) -> tuple[int, int]:
    return (12, 12) if setting.gpu else (2, 2)


@workload
def gpt_step(fw: Any, setting: Setting) -> Program:
    layers, heads = gpt_layers_and_heads(setting)
    depth, batch, length, words = setting.sizes(gpu=(64, 8, 1024, 50304), cpu=(64, 4, 128, 1024))
    params = models.gpt_params(layers, heads * depth, length, words)
    tokens = Labels(batch, length, classes=words)
    return _step(fw, partial(models.gpt_loss, fw, heads, setting.half), params, tokens, tokens)


@workload
def dispatch(fw: Any, setting: Setting) -> Program:
    x = Normal(*setting.sizes((8,)))
    return Program(lambda x, y: x + y, (x, x))
