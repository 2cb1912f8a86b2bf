"""A kernel as a function of arrays."""

import abc
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from zyxf.core.array import Array, is_array_like
from zyxf.core.source import attributed_to
from zyxf.core.tracing import apply, to_array
from zyxf.graph import dims, dtypes
from zyxf.graph.dims import Shape, SymbolicDim
from zyxf.graph.types import ArrayType
from zyxf.graph.user_kernels import USER_KERNEL, Code, Signature, UserKernelParams
from zyxf.settings import config
from zyxf.transforms.staging.stages import ShapeDtypeStruct, abstract_type

_CACHED_TYPES = 256


def exact_key(value: Any) -> Any:
    """Equal only for values that mean the same in code, which 1 and 1.0, or 0.0 and -0.0, do not."""
    if isinstance(value, tuple):
        return type(value), *map(exact_key, value)
    return type(value), repr(value) if isinstance(value, float | np.floating) else value


class Kernel(abc.ABC):
    """A kernel of your own, as `define` and `from_template` return it: a function of arrays.

    Call it with arrays by position, and with static parameters by keyword, alone or under `jit` and `vmap`.
    It is built once for each set of argument types and parameters.
    """

    def __init__(
        self,
        name: str,
        names: Sequence[str],
        defaults: Mapping[str, Any],
        results: Any,
        groups: Any,
        group_size: Any,
    ) -> None:
        """`names` are of the arguments, then the results. A default may be `inspect.Parameter.empty`."""
        self.__name__ = name
        self._names, self._defaults = tuple(names), dict(defaults)
        self._declared = {"results": results, "groups": groups, "group_size": group_size}
        self._build_once = functools.lru_cache(_CACHED_TYPES)(self._build)

    def __call__(self, *arguments: Any, **parameters: Any) -> Any:
        operands = [self._operand(position, x) for position, x in enumerate(arguments)]
        types = tuple(ArrayType(x.shape, x.dtype) for x in operands)
        chosen = tuple(self._parameters(parameters).items())
        params, is_several = self._build_once(types, chosen, (exact_key(chosen), config.read("enable_x64")))
        results = apply(USER_KERNEL, operands, params)
        return tuple(results) if is_several else results[0]

    def __repr__(self) -> str:
        return f"<kernel {self.__name__}>"

    @abc.abstractmethod
    def _code(self, signature: Signature, parameters: Mapping[str, Any]) -> Code: ...

    def _operand(self, position: int, x: Any) -> Array:
        if not is_array_like(x):
            raise TypeError(
                f"Argument {position} of the kernel {self.__name__!r} must be an array or a number, but is "
                f"{type(x).__name__}. Static parameters go by keyword."
            )
        array = to_array(x)
        self._require_real(array.dtype, f"Argument {position}")
        return array

    def _require_real(self, dtype: dtypes.DType, what: str) -> None:
        if dtypes.kind(dtype) not in "biuf":
            raise TypeError(
                f"{what} of the kernel {self.__name__!r} is {dtype}, but a kernel works on bools, "
                "integers and real floats. Pass a complex array's parts, and a key's key_data."
            )

    def _parameters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        parameters = {**self._defaults, **given}
        for name, value in parameters.items():
            if name not in self._defaults:
                known = ", ".join(self._defaults) or "none"
                raise TypeError(
                    f"The kernel {self.__name__!r} has no static parameter {name!r}. It has: {known}."
                )
            if value is inspect.Parameter.empty:
                raise TypeError(f"The kernel {self.__name__!r} needs its static parameter {name!r}.")
            try:
                hash(value)
            except TypeError:
                raise TypeError(
                    f"The static parameter {name!r} of the kernel {self.__name__!r} must be hashable, but is "
                    f"{type(value).__name__}. Pass an array by position, and a list as a tuple."
                ) from None
        return parameters

    def _build(
        self, types: tuple[ArrayType, ...], chosen: tuple[tuple[str, Any], ...], key: Any
    ) -> tuple[UserKernelParams, bool]:
        """The node's parameters, and whether it returns a tuple. `key` is the rest of what they depend on."""
        name, parameters = self.__name__, dict(chosen)
        with attributed_to(None), dims.strict_comparisons():
            results, groups, group_size = (self._resolve(what, types, parameters) for what in self._declared)
            is_several = isinstance(results, tuple | list) and not hasattr(results, "shape")
            likes = results if is_several else [results]
            result_types = tuple(map(self._result_type, likes))
            if not likes or len(types) + len(likes) != len(self._names):
                raise TypeError(
                    f"The kernel {name!r} names the arrays {', '.join(self._names)}, but has {len(types)} "
                    f"arguments and {len(likes)} results. It needs a name for each, and at least one result."
                )
            if not isinstance(group_size, int | np.integer) or group_size < 1:
                raise ValueError(
                    f"The group_size of {name!r} must be a fixed, positive int, not {group_size!r}."
                )
            signature = Signature(name, types, result_types, self._grid(groups), int(group_size))
            code = self._code(signature, parameters)
        return {"signature": signature, "code": code, "mapped": ()}, is_several

    def _resolve(self, what: str, types: Sequence[ArrayType], parameters: Mapping[str, Any]) -> Any:
        """A declaration that is a function gets the arguments' types, and the parameters that it names."""
        declared: Callable[..., Any] = self._declared[what]
        if not callable(declared):
            return declared
        signature = inspect.signature(declared)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        wanted = {name: x for name, x in parameters.items() if takes_all or name in signature.parameters}
        likes = [ShapeDtypeStruct(type.shape, type.dtype) for type in types]
        try:
            signature.bind(*likes, **wanted)
        except TypeError as error:
            raise TypeError(
                f"The kernel {self.__name__!r} got {len(likes)} arguments, but its {what} function takes "
                f"{signature}: {error}."
            ) from None
        return declared(*likes, **wanted)

    def _result_type(self, like: Any) -> ArrayType:
        if not hasattr(like, "shape") or not hasattr(like, "dtype"):
            raise TypeError(
                f"A result of the kernel {self.__name__!r} needs a shape and a dtype, but is {like!r}. "
                "Use an argument's type or a zyxf.ShapeDtypeStruct, or a tuple of those."
            )
        shape, dtype, _ = abstract_type(like)
        self._require_real(dtype, "A result")
        if dtype != dtypes.as_dtype(like.dtype):
            raise ValueError(
                f"A result of the kernel {self.__name__!r} is {like.dtype}, which needs enable_x64."
            )
        if any(dims.provably_lt(dim, 0) for dim in shape):
            raise ValueError(f"A result of the kernel {self.__name__!r} has the negative shape {shape}.")
        return ArrayType(shape, dtype)

    def _grid(self, groups: Any) -> Shape:
        extents = tuple(groups) if isinstance(groups, tuple | list) else (groups,)
        grid = tuple(int(extent) if isinstance(extent, np.integer) else extent for extent in extents)
        if not all(isinstance(dim, int | SymbolicDim) and not dims.provably_lt(dim, 0) for dim in grid):
            raise ValueError(
                f"The groups of {self.__name__!r} must be a count or a shape, but are {groups!r}."
            )
        return grid
