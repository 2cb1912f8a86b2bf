"""Attaches BCOO's methods and operators, which need the modules that need the class."""

import operator
from collections.abc import Callable
from typing import Any

from zyxf.compat.sparse import layouts
from zyxf.compat.sparse.bcoo import BCOO
from zyxf.compat.sparse.sparsify import sparsify


def _like_dense(name: str) -> Callable[..., Any]:
    def method(self: BCOO, *args: Any, **kwargs: Any) -> Any:
        return sparsify(lambda x: getattr(x, name)(*args, **kwargs))(self)

    return method


_METHODS: dict[str, Any] = {
    "T": property(_like_dense("transpose")),
    "from_scipy_sparse": staticmethod(layouts.from_scipy_sparse),
    "fromdense": staticmethod(layouts.bcoo_fromdense),
    "sum_duplicates": layouts.sum_duplicates,
    "todense": layouts.bcoo_todense,
    "update_layout": layouts.bcoo_update_layout,
}
for _name in ("astype", "reshape", "sum", "transpose", "__abs__", "__neg__", "__pos__"):
    _METHODS[_name] = _like_dense(_name)
for _name in ("add", "sub", "mul", "truediv", "matmul"):
    _operation = getattr(operator, _name)
    _METHODS[f"__{_name}__"] = lambda x, y, f=_operation: sparsify(f)(x, y)
    _METHODS[f"__r{_name}__"] = lambda x, y, f=_operation: sparsify(f)(y, x)
for _name, _method in _METHODS.items():
    setattr(BCOO, _name, _method)
