"""Attaches the methods and operators of sparse arrays, which need the modules that need the classes."""

import operator
from collections.abc import Callable
from typing import Any

from zyxf import jit
from zyxf.experimental.sparse import bcsr, indexing, layouts
from zyxf.experimental.sparse.bcoo import BCOO, SparseArray
from zyxf.experimental.sparse.transform import sparsify


def _like_dense(name: str) -> Callable[..., Any]:
    def method(self: SparseArray, *args: Any, **kwargs: Any) -> Any:
        return sparsify(lambda x: getattr(x, name)(*args, **kwargs))(self)

    method.__name__, method.__doc__ = name, f"As `Array.{name}`."
    return method


_SHARED: dict[str, Any] = {
    "T": property(_like_dense("transpose")),
    "__getitem__": lambda x, index: indexing.getitem(bcsr.as_bcoo(x), index),
    "__iter__": lambda x: (x[position] for position in range(len(x))),
    "__pow__": lambda x, power: sparsify(lambda x: x**power)(x),
}
for _name in ("astype", "reshape", "sum", "transpose", "__abs__", "__neg__", "__pos__"):
    _SHARED[_name] = _like_dense(_name)
for _name in ("add", "sub", "mul", "truediv", "matmul"):
    _operation = sparsify(getattr(operator, _name))
    # Op by op, a product would store all its terms.
    _operation = jit(_operation) if _name == "matmul" else _operation
    _SHARED[f"__{_name}__"] = lambda x, y, f=_operation: f(x, y)
    _SHARED[f"__r{_name}__"] = lambda x, y, f=_operation: f(y, x)

_METHODS: dict[type, dict[str, Any]] = {
    SparseArray: _SHARED,
    BCOO: {
        "from_scipy_sparse": staticmethod(layouts.from_scipy_sparse),
        "fromdense": staticmethod(layouts.bcoo_fromdense),
        "sort_indices": layouts.bcoo_sort_indices,
        "sum_duplicates": layouts.sum_duplicates,
        "todense": layouts.bcoo_todense,
        "update_layout": layouts.bcoo_update_layout,
    },
    bcsr.BCSR: {"fromdense": staticmethod(bcsr.bcsr_fromdense), "todense": bcsr.bcsr_todense},
}
for _kind, _methods in _METHODS.items():
    for _name, _method in _methods.items():
        setattr(_kind, _name, _method)
