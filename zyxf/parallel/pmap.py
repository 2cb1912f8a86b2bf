"""`pmap`, which on one device is `jit` of `vmap` over an axis of size 1."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from zyxf import lax
from zyxf.core.shardings import require_one_device
from zyxf.runtime import discovery
from zyxf.runtime.interface.device import Device
from zyxf.transforms.arguments import name_of, require_callable, wraps
from zyxf.transforms.interpreters.batching import vmap
from zyxf.transforms.staging.jit import jit


def pmap(
    fun: Callable[..., Any],
    axis_name: Hashable | None = None,
    *,
    in_axes: Any = 0,
    out_axes: Any = 0,
    static_broadcasted_argnums: int | Iterable[int] = (),
    devices: Sequence[Device] | None = None,
    backend: str | None = None,
    axis_size: int | None = None,
    donate_argnums: int | Iterable[int] = (),
) -> Any:
    """Compile a function, and map it over an axis that has a position for each device. Its size must be 1.

    Args:
        fun: A function of one device's part of the arguments.
        axis_name: A name by which collectives, such as `lax.psum`, can refer to the mapped axis.
        in_axes: The axis to map in each positional argument, as in `vmap`.
        out_axes: Where the mapped axis goes in each result, as in `vmap`.
        static_broadcasted_argnums: The positions of arguments that are hashable Python values.
        devices: The device to run on, in a list.
        backend: Run on the first device of this platform or back end.
        axis_size: The size of the mapped axis.
        donate_argnums: The positions of arguments whose memory may be reused for a result.

    Example:
        >>> print(zyxf.pmap(lambda x: lax.psum(x, "i") * 2, "i")(jnp.ones((1, 3))))
        [[2. 2. 2.]]
    """
    require_callable(fun, "pmap")
    if devices is not None and not len(devices):
        raise ValueError("pmap's devices cannot be empty.")
    statics, donated = (
        (numbers,) if isinstance(numbers, int) else tuple(numbers)
        for numbers in (static_broadcasted_argnums, donate_argnums)
    )
    name = object() if axis_name is None else axis_name
    chosen = discovery.devices(backend)[:1] if devices is None and backend else devices

    @wraps(fun)
    def on_one_device(*args: Any, **kwargs: Any) -> Any:
        size = lax.axis_size(name)
        available = discovery.device_count(backend) if devices is None else len(devices)
        if not 0 < size <= available or (devices is not None and size != available):
            raise ValueError(
                f"pmap({name_of(fun)}) maps an axis of size {size}, but has {available} device(s). "
                "Size the axis by zyxf.local_device_count(), or use vmap."
            )
        require_one_device("pmap", size)
        return fun(*args, **kwargs)

    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        axes = [*in_axes] if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        if len(axes) != len(args) or max(statics, default=-1) >= len(args):
            raise ValueError(
                f"pmap({name_of(fun)}) got {len(args)} positional arguments, which do not fit "
                f"in_axes={in_axes} and static_broadcasted_argnums={statics}."
            )
        for position in statics:
            axes[position] = None
        return vmap(on_one_device, tuple(axes), out_axes, name, axis_size)(*args, **kwargs)

    device = None if chosen is None else chosen[0]
    return jit(mapped, static_argnums=statics, donate_argnums=donated, device=device)
