"""Models as frozen dataclasses that are pytrees."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar, dataclass_transform

from zyxf import tree
from zyxf.core import pytree
from zyxf.nn import module_layout
from zyxf.nn.module_layout import HasLayout, ModuleLayout, Role, are_flags_for, is_module, role_of
from zyxf.nn.module_printing import describe
from zyxf.nn.module_scopes import scoped

Tree = TypeVar("Tree")


def field(*, static: bool | None = None, **kwargs: Any) -> Any:
    """Declare a field of a `Module`, and say whether it is static.

    Args:
        static: If True, the field is part of the module's structure, and may hold no array. If False, all
            that it holds is leaves, Python numbers too. If None, its arrays are leaves and the rest is
            static.
        **kwargs: As for `dataclasses.field`, such as `default`.

    Returns:
        The field, to be assigned in the class's body.

    Example:
        >>> class Scale(nn.Module):
        ...     factor: float = nn.field(static=False, default=2.0)
        >>> zyxf.tree.leaves(Scale())
        [2.0]
    """
    metadata = kwargs.pop("metadata", None) or {}
    return dataclasses.field(
        metadata=metadata if static is None else {**metadata, "static": static}, **kwargs
    )


@dataclass_transform(eq_default=False, field_specifiers=(field, dataclasses.field))
class Module(HasLayout):
    """The base class of layers and models. A subclass is a frozen dataclass and a pytree of its arrays.

    Declare the fields in the class's body. Pass them to the generated `__init__`, or write one that sets them
    all. A module can then be passed to `jit`, `grad`, `vmap`, an optimiser or `io.save` as it is.

    Functions, strings and Python numbers in its fields are static: `grad` passes over them, and `jit` traces
    again for each value. Modules compare and hash by identity.

    Example:
        >>> from collections.abc import Callable
        >>> class Perceptron(nn.Module):
        ...     layer: nn.Linear
        ...     activation: Callable = nn.relu
        ...
        ...     def __call__(self, x):
        ...         return self.activation(self.layer(x))
        >>> model = Perceptron(nn.Linear(4, 2, key=random.key(0)))
        >>> zyxf.grad(lambda model: model(jnp.ones(4)).sum())(model)
        Perceptron(layer=Linear(weight=float32[2,4], bias=float32[2]), activation=relu)
    """

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]
    _has_own_init: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A handwritten `__init__` is inherited like any method, where a dataclass would write over it.
        if "__init__" in vars(cls):
            cls._has_own_init = True
        dataclasses.dataclass(cls, init=not cls._has_own_init, repr=False, eq=False)
        source: type = cls
        if cls._has_own_init and "__init__" not in vars(cls):
            # Among several bases, one with a generated `__init__` may come first.
            source = next(base for base in cls.__mro__ if vars(base).get("_has_own_init"))
        cls.__init__ = _freezing(cls, vars(source)["__init__"])  # type: ignore[method-assign]
        if inspect.isfunction(call := vars(cls).get("__call__")):
            cls.__call__ = scoped(call)  # type: ignore[method-assign]
        pytree.register(cls, module_layout.split, functools.partial(module_layout.rebuild, cls))

    def __setattr__(self, name: str, value: Any) -> None:
        owner = type(self).__name__
        if "_layout" in vars(self):
            raise dataclasses.FrozenInstanceError(
                f"Cannot set {owner}.{name}, as a module is frozen once it is built. "
                f"`module.replace({name}=...)` returns a changed copy."
            )
        if name not in self.__dataclass_fields__:
            raise AttributeError(
                f"{owner} has no field {name!r}. Declare it in the class, as `{name}: type`."
            )
        vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(
            f"Cannot delete {type(self).__name__}.{name}. Use `module.replace({name}=None)`."
        )

    def replace(self, **changes: Any) -> Self:
        """Copy the module with some fields changed, without calling `__init__`.

        Args:
            **changes: The new values, by field name.

        Returns:
            A module of the same class. The original is unchanged.

        Example:
            >>> layer = nn.Linear(2, 1, key=random.key(0))
            >>> print(layer.replace(weight=jnp.array([[1.0, 10.0]]), bias=None)(jnp.array([3.0, 4.0])))
            [43.]
        """
        fields = {field.name: field for field in dataclasses.fields(self)}
        if unknown := sorted(changes.keys() - fields.keys()):
            raise TypeError(
                f"[{type(self).__name__}.replace] {unknown} are not among the fields {list(fields)}."
            )
        roles = self._layout.roles()
        children = dict(zip(self._layout.children, module_layout.split(self)[0]))
        for name, value in changes.items():
            if not are_flags_for(value, children.get(name)):
                roles[name] = _role(self, fields[name], value)
        changed = object.__new__(type(self))
        vars(changed).update({name: vars(self)[name] for name in fields}, **changes)
        vars(changed)["_layout"] = ModuleLayout.of({name: roles[name] for name in fields})
        return changed

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # A copy of a constant, such as a `partial`, may not equal it, and the structures would then differ.
        return tree.map(lambda leaf: copy.deepcopy(leaf, memo), self)

    def __repr__(self) -> str:
        return describe(self)


def _role(module: Module, declared: dataclasses.Field[Any], value: Any) -> Role:
    return role_of(value, declared.metadata.get("static"), f"{type(module).__name__}.{declared.name}")


def _set_defaults(module: Module) -> None:
    for declared in dataclasses.fields(module):
        if declared.default is not dataclasses.MISSING:
            vars(module)[declared.name] = declared.default
        elif declared.default_factory is not dataclasses.MISSING:
            vars(module)[declared.name] = declared.default_factory()


def _freeze(module: Module) -> None:
    fields, values = dataclasses.fields(module), vars(module)
    if unset := [declared.name for declared in fields if declared.name not in values]:
        raise TypeError(f"{type(module).__name__}.__init__ must set every field, but did not set {unset}.")
    values["_layout"] = ModuleLayout.of({f.name: _role(module, f, values[f.name]) for f in fields})


def _freezing(cls: type[Module], init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def __init__(self: Module, /, *args: Any, **kwargs: Any) -> None:
        if type(self) is not cls:
            # A subclass's `__init__` has called this one, and has more to set.
            return init(self, *args, **kwargs)
        if cls._has_own_init:
            _set_defaults(self)
        init(self, *args, **kwargs)
        _freeze(self)

    return __init__


def inference_mode(model: Tree, value: bool = True) -> Tree:
    """Switch a model between training and inference.

    In inference, `Dropout` does nothing and `BatchNorm` uses its running statistics.

    Args:
        model: A module, or any pytree that holds some.
        value: True for inference, and False for training.

    Returns:
        A copy in which every module that has an `inference` field has it set to `value`.

    Example:
        >>> nn.inference_mode([nn.Dropout(0.1)])
        [Dropout(p=0.1, inference=True)]
    """

    def switch(node: Any) -> Any:
        if not is_module(node):
            return node
        children, layout, _ = module_layout.split(node)
        node = module_layout.rebuild(type(node), layout, inference_mode(children, value))
        return node.replace(inference=value) if "inference" in node.__dataclass_fields__ else node

    return tree.map(switch, model, is_leaf=is_module)
