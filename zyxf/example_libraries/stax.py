"""Neural network layers as pairs of functions.

`init(key, input_shape)` gives the output's shape and the parameters. `apply(params, inputs, **options)` gives
the output; its option `rng` is the key for `Dropout`. A batch size of -1 in a shape stands for any. `Relu`,
`Flatten` and the other layers that have no settings are pairs already, and are not called.

Example:
    >>> from zyxf.example_libraries import stax
    >>> init, apply = stax.serial(stax.Dense(8), stax.Relu, stax.Dense(2))
    >>> shape, params = init(random.key(0), (-1, 3))
    >>> shape, apply(params, jnp.ones((5, 3))).shape
    ((-1, 2), (5, 2))
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from zyxf import lax, random
from zyxf import numpy as jnp
from zyxf.core.array import Array
from zyxf.nn import elu, gelu, leaky_relu, log_softmax, relu, selu, sigmoid, softmax, softplus, standardize
from zyxf.nn.initializers import glorot_normal, normal, ones, zeros
from zyxf.transforms.staging.jit import eval_shape
from zyxf.transforms.staging.stages import ShapeDtypeStruct

__all__ = [
    "AvgPool",
    "BatchNorm",
    "Conv",
    "Conv1DTranspose",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Elu",
    "Exp",
    "FanInConcat",
    "FanInSum",
    "FanOut",
    "Flatten",
    "Gelu",
    "GeneralConv",
    "GeneralConvTranspose",
    "Identity",
    "LeakyRelu",
    "LogSoftmax",
    "MaxPool",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "SumPool",
    "Tanh",
    "elementwise",
    "parallel",
    "serial",
    "shape_dependent",
]

Layer = tuple[Callable[..., tuple[Any, Any]], Callable[..., Any]]
Initializer = Callable[..., Array]

# Programs reach these through this module too.
glorot, randn, logsoftmax = glorot_normal, normal, log_softmax
_GLOROT, _SMALL, _TINY = glorot_normal(), normal(), normal(1e-6)
_IMAGES = ("NHWC", "HWIO", "NHWC")


def _without_parameters(function: Callable[[Any], Any], output_shape: Callable[[Any], Any]) -> Layer:
    return (lambda rng, input_shape: (output_shape(input_shape), ())), (
        lambda params, inputs, **_: function(inputs)
    )


def _output_shape(
    function: Callable[..., Array], input_shape: Any, axes: tuple[int, int], *others: Any
) -> Any:
    """`axes` are the batch's in the input and in the output. Its size, which may be -1, passes through."""
    sizes = [1 if axis == axes[0] else size for axis, size in enumerate(input_shape)]
    found = eval_shape(function, *(ShapeDtypeStruct(shape, jnp.float32) for shape in (sizes, *others))).shape
    return tuple(input_shape[axes[0]] if axis == axes[1] else size for axis, size in enumerate(found))


def Dense(out_dim: int, W_init: Initializer = _GLOROT, b_init: Initializer = _SMALL) -> Layer:
    """The layer `inputs @ W + b`, with `out_dim` outputs and the parameters `(W, b)`."""

    def init(rng: Array, input_shape: Any) -> tuple[Any, Any]:
        first, second = random.split(rng)
        params = W_init(first, (input_shape[-1], out_dim)), b_init(second, (out_dim,))
        return (*input_shape[:-1], out_dim), params

    return init, lambda params, inputs, **_: jnp.dot(inputs, params[0]) + params[1]


def _convolution(
    operation: Callable[..., Array],
    layouts: Sequence[str],
    channels: int,
    window: Sequence[int],
    strides: Sequence[int] | None,
    padding: Any,
    kernel_init: Initializer | None,
    bias_init: Initializer,
) -> Layer:
    source, kernel, target = layouts
    kernel_init = kernel_init or glorot_normal(kernel.index("I"), kernel.index("O"))

    def convolve(inputs: Any, weights: Any) -> Array:
        return operation(inputs, weights, strides or (1,) * len(window), padding, dimension_numbers=layouts)

    def init(rng: Array, input_shape: Any) -> tuple[Any, Any]:
        sizes = dict(zip((letter for letter in kernel if letter not in "IO"), window, strict=True))
        sizes |= {"I": input_shape[source.index("C")], "O": channels}
        kernel_shape = tuple(sizes[letter] for letter in kernel)
        bias_shape = tuple(channels if letter == "C" else 1 for letter in target)
        first, second = random.split(rng)
        shape = _output_shape(convolve, input_shape, (source.index("N"), target.index("N")), kernel_shape)
        return shape, (kernel_init(first, kernel_shape), bias_init(second, bias_shape))

    return init, lambda params, inputs, **_: convolve(inputs, params[0]) + params[1]


def GeneralConv(
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    W_init: Initializer | None = None,
    b_init: Initializer = _TINY,
) -> Layer:
    """A convolution with `out_chan` channels and a bias, in layouts such as `("NHWC", "HWIO", "NHWC")`."""
    return _convolution(
        lax.conv_general_dilated, dimension_numbers, out_chan, filter_shape, strides, padding, W_init, b_init
    )


def GeneralConvTranspose(
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    W_init: Initializer | None = None,
    b_init: Initializer = _TINY,
) -> Layer:
    """Like `GeneralConv`, but with `lax.conv_transpose`, so that `strides` enlarge the input."""
    return _convolution(
        lax.conv_transpose, dimension_numbers, out_chan, filter_shape, strides, padding, W_init, b_init
    )


def _in_layouts(general: Callable[..., Layer], layouts: Sequence[str]) -> Callable[..., Layer]:
    layer = functools.partial(general, layouts)
    layer.__doc__ = f"`{general.__name__}` in the layouts {layouts}."
    return layer


Conv = _in_layouts(GeneralConv, _IMAGES)
ConvTranspose = _in_layouts(GeneralConvTranspose, _IMAGES)
Conv1DTranspose = _in_layouts(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def BatchNorm(
    axis: int | Sequence[int] = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Initializer = zeros,
    gamma_init: Initializer = ones,
) -> Layer:
    """Standardise over `axis` with the batch's own statistics, then scale by `gamma` and shift by `beta`.

    The parameters are `(beta, gamma)`, with `()` for one that `center` or `scale` turns off.
    """
    axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)

    def init(rng: Array, input_shape: Any) -> tuple[Any, Any]:
        reduced = {each % len(input_shape) for each in axes}
        shape = tuple(size for each, size in enumerate(input_shape) if each not in reduced)
        first, second = random.split(rng)
        return input_shape, (
            beta_init(first, shape) if center else (),
            gamma_init(second, shape) if scale else (),
        )

    def apply(params: Any, inputs: Any, **_: Any) -> Array:
        result = standardize(inputs, axes, epsilon=epsilon)
        result = result * jnp.expand_dims(params[1], axes) if scale else result
        return result + jnp.expand_dims(params[0], axes) if center else result

    return init, apply


def elementwise(fun: Callable[..., Any], **fun_kwargs: Any) -> Layer:
    """The layer `fun(inputs, **fun_kwargs)`, which has no parameters and keeps the shape."""
    return _without_parameters(functools.partial(fun, **fun_kwargs), lambda shape: shape)


Tanh, Exp, Sigmoid, Softplus = map(elementwise, (jnp.tanh, jnp.exp, sigmoid, softplus))
Relu, LeakyRelu, Elu, Selu, Gelu = map(elementwise, (relu, leaky_relu, elu, selu, gelu))
Softmax, LogSoftmax = elementwise(softmax, axis=-1), elementwise(log_softmax, axis=-1)
Identity = elementwise(lambda inputs: inputs)
Flatten = _without_parameters(
    lambda inputs: jnp.reshape(inputs, (inputs.shape[0], math.prod(inputs.shape[1:]))),
    lambda shape: (shape[0], math.prod(shape[1:])),
)
FanInSum = _without_parameters(sum, lambda shapes: shapes[0])


def _pooling(pool: Callable[..., Array], window: Any, strides: Any, padding: Any, spec: str | None) -> Layer:
    spec = spec or f"N{'S' * len(window)}C"

    def over_all_axes(sizes: Sequence[int]) -> tuple[int, ...]:
        remaining = iter(sizes)
        return tuple(1 if letter in "NC" else next(remaining) for letter in spec)

    def function(inputs: Any) -> Array:
        return pool(inputs, over_all_axes(window), over_all_axes(strides or (1,) * len(window)), padding)

    batch = spec.index("N")
    return _without_parameters(function, lambda shape: _output_shape(function, shape, (batch, batch)))


def _greatest(x: Any, *geometry: Any) -> Array:
    return lax.reduce_window(x, -math.inf, lax.max, *geometry)


def _total(x: Any, *geometry: Any) -> Array:
    return lax.reduce_window(x, 0.0, lax.add, *geometry)


def _mean(x: Any, *geometry: Any) -> Array:
    return _total(x, *geometry) / _total(jnp.ones_like(x), *geometry)


def MaxPool(window_shape: Any, strides: Any = None, padding: Any = "VALID", spec: str | None = None) -> Layer:
    """The greatest value in each window. `spec` is a layout such as "NCHW", by default channels last."""
    return _pooling(_greatest, window_shape, strides, padding, spec)


def SumPool(window_shape: Any, strides: Any = None, padding: Any = "VALID", spec: str | None = None) -> Layer:
    """The sum of each window. The arguments are those of `MaxPool`."""
    return _pooling(_total, window_shape, strides, padding, spec)


def AvgPool(window_shape: Any, strides: Any = None, padding: Any = "VALID", spec: str | None = None) -> Layer:
    """The mean of each window, in which padding does not count. The arguments are those of `MaxPool`."""
    return _pooling(_mean, window_shape, strides, padding, spec)


def FanOut(num: int) -> Layer:
    """The layer that gives a list of `num` copies of its input, as `parallel` takes."""
    return _without_parameters(lambda inputs: [inputs] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """The layer that joins a list of inputs along `axis`."""

    def output_shape(shapes: Any) -> tuple[int, ...]:
        sizes = list(shapes[0])
        sizes[axis] = sum(shape[axis] for shape in shapes)
        return tuple(sizes)

    return _without_parameters(lambda inputs: jnp.concatenate(inputs, axis), output_shape)


def Dropout(rate: float, mode: str = "train") -> Layer:
    """In the mode "train", keep each element with the probability `rate`, divided by it, and zero the rest.

    Unlike in `zyxf.nn.Dropout`, `rate` is the share that is kept. `apply` needs a key as `rng`.
    """

    def apply(params: Any, inputs: Any, rng: Array | None = None, **_: Any) -> Any:
        if rng is None:
            raise ValueError("Dropout needs a random key. Call apply(params, inputs, rng=key).")
        if mode != "train":
            return inputs
        return jnp.where(random.bernoulli(rng, rate, inputs.shape), inputs / rate, 0)

    return Identity[0], apply


def _keys(rng: Array | None, count: int) -> Any:
    return [None] * count if rng is None else random.split(rng, count)


def serial(*layers: Layer) -> Layer:
    """The layers one after another. The parameters are a list of theirs."""

    def init(rng: Array, input_shape: Any) -> tuple[Any, Any]:
        shape, params = input_shape, []
        for layer_init, _ in layers:
            rng, key = random.split(rng)
            shape, own = layer_init(key, shape)
            params.append(own)
        return shape, params

    def apply(params: Any, inputs: Any, rng: Array | None = None, **options: Any) -> Any:
        for (_, layer_apply), own, key in zip(layers, params, _keys(rng, len(layers)), strict=True):
            inputs = layer_apply(own, inputs, rng=key, **options)
        return inputs

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """The layers side by side: each takes its own input from a list, and the outputs form a list."""

    def init(rng: Array, input_shape: Any) -> tuple[Any, Any]:
        each = zip(layers, _keys(rng, len(layers)), input_shape, strict=True)
        made = [layer[0](key, shape) for layer, key, shape in each]
        return tuple(shape for shape, _ in made), tuple(params for _, params in made)

    def apply(params: Any, inputs: Any, rng: Array | None = None, **options: Any) -> Any:
        each = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [layer[1](own, x, rng=key, **options) for layer, own, x, key in each]

    return init, apply


def shape_dependent(make_layer: Callable[[Any], Layer]) -> Layer:
    """The layer that `make_layer(input_shape)` gives, made once the input's shape is known."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **options: make_layer(inputs.shape)[1](params, inputs, **options),
    )
