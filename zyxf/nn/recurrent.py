"""One step of a recurrent network, to be run over a sequence by `lax.scan`. Gates are in PyTorch's order."""

from zyxf import numpy as jnp
from zyxf import random
from zyxf.core.array import Array
from zyxf.nn.activations import sigmoid
from zyxf.nn.layer_arguments import float_input, parameter_dtype, require_sizes, spread, uniform_parameter
from zyxf.nn.linear import affine
from zyxf.nn.module import Module
from zyxf.typing import ArrayLike, DTypeLike


class _Cell(Module):
    weight_ih: Array
    weight_hh: Array
    bias: Array | None

    def _draw(
        self,
        gates: int,
        input_size: int,
        hidden_size: int,
        use_bias: bool,
        dtype: DTypeLike | None,
        key: Array,
    ) -> None:
        name = type(self).__name__
        require_sizes(name, input_size=input_size, hidden_size=hidden_size)
        dtype, keys, rows = parameter_dtype(name, dtype), random.split(key, 3), gates * hidden_size
        self.weight_ih = uniform_parameter(keys[0], (rows, input_size), hidden_size, dtype)
        self.weight_hh = uniform_parameter(keys[1], (rows, hidden_size), hidden_size, dtype)
        self.bias = uniform_parameter(keys[2], (rows,), hidden_size, dtype) if use_bias else None

    def _checked(self, gates: int, input: ArrayLike, *states: ArrayLike) -> list[Array]:
        """The input takes the dtype of the state, which as a loop's carry must not change."""
        name = type(self).__name__
        rows = self.weight_hh.shape[:1]
        if self.weight_ih.shape[:1] != rows or rows != (gates * self.weight_hh.shape[-1],):
            raise ValueError(
                f"[{name}] weight_ih must have shape ({gates} * hidden_size, input_size) and weight_hh "
                f"({gates} * hidden_size, hidden_size), but they have {self.weight_ih.shape} and "
                f"{self.weight_hh.shape}."
            )
        x = float_input(name, input, self.weight_ih.shape[-1:])
        arrays = [float_input(name, state, name="state") for state in states]
        shape = (*x.shape[:-1], self.weight_hh.shape[-1])
        for state in arrays:
            if state.shape != shape:
                raise ValueError(
                    f"[{name}] For an input of shape {x.shape} the state must have shape {shape}, "
                    f"but has {state.shape}."
                )
        return [x.astype(arrays[0].dtype), *arrays]


class GRUCell(_Cell):
    """One step of a gated recurrent unit. Run it over a sequence with `lax.scan`.

    As in PyTorch, the rows of the weights are the reset gate, the update gate and the candidate.

    Args:
        input_size: The size of the input's last axis.
        hidden_size: The size of the state's last axis.
        use_bias: Whether the gates have biases.
        dtype: The parameters' dtype. None is the default float.
        key: The random key that the parameters are drawn with.

    Example:
        >>> cell = nn.GRUCell(4, 16, key=random.key(0))
        >>> last, _ = lax.scan(lambda h, x: (cell(x, h), None), jnp.zeros((8, 16)), jnp.ones((20, 8, 4)))
        >>> last.shape
        (8, 16)
    """

    # The state's share of the candidate's bias, which the reset gate scales.
    bias_n: Array | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        *,
        key: Array,
    ) -> None:
        key, bias_key = random.split(key)
        self._draw(3, input_size, hidden_size, use_bias, dtype, key)
        dtype = self.weight_hh.dtype
        self.bias_n = uniform_parameter(bias_key, (hidden_size,), hidden_size, dtype) if use_bias else None

    def __call__(self, input: ArrayLike, hidden: ArrayLike) -> Array:
        """The next state, from an input `[..., input_size]` and a state `[..., hidden_size]`."""
        x, h = self._checked(3, input, hidden)
        x_reset, x_update, x_new = jnp.split(affine(x, self.weight_ih, self.bias), 3, -1)
        h_reset, h_update, h_new = jnp.split(affine(h, self.weight_hh, None), 3, -1)
        if self.bias_n is not None:
            h_new = h_new + spread(self.bias_n, h_new)
        candidate = jnp.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
        return candidate + sigmoid(x_update + h_update) * (h - candidate)


class LSTMCell(_Cell):
    """One step of a long short-term memory. Run it over a sequence with `lax.scan`.

    As in PyTorch, the rows of the weights are the input gate, the forget gate, the candidate and the output
    gate.

    Args:
        input_size: The size of the input's last axis.
        hidden_size: The size of the last axis of each of the two states, `h` and `c`.
        use_bias: Whether the gates have biases.
        dtype: The parameters' dtype. None is the default float.
        key: The random key that the parameters are drawn with.

    Example:
        >>> cell = nn.LSTMCell(4, 16, key=random.key(0))
        >>> h, c = cell(jnp.ones((8, 4)), (jnp.zeros((8, 16)), jnp.zeros((8, 16))))
        >>> h.shape, c.shape
        ((8, 16), (8, 16))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        use_bias: bool = True,
        dtype: DTypeLike | None = None,
        *,
        key: Array,
    ) -> None:
        self._draw(4, input_size, hidden_size, use_bias, dtype, key)

    def __call__(self, input: ArrayLike, hidden: tuple[ArrayLike, ArrayLike]) -> tuple[Array, Array]:
        """The next `(h, c)`, from an input `[..., input_size]` and such a pair, each `[..., hidden_size]`."""
        if not isinstance(hidden, tuple | list) or len(hidden) != 2:
            raise TypeError(f"[LSTMCell] The state must be a pair (h, c), but got {hidden!r:.80}.")
        x, h, c = self._checked(4, input, *hidden)
        gates = affine(x, self.weight_ih, self.bias) + affine(h, self.weight_hh, None)
        admit, keep, candidate, emit = jnp.split(gates.astype(c.dtype), 4, -1)
        c = sigmoid(keep) * c + sigmoid(admit) * jnp.tanh(candidate)
        return (sigmoid(emit) * jnp.tanh(c)).astype(h.dtype), c
