"""Objects that JAX treats as constants: pytrees without leaves, equal when they were built the same way."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Mapping, Set
from typing import Any, Self

import jax
import numpy as np


class _KeepsEquality(abc.ABCMeta):
    def __setattr__(cls, name: str, value: Any) -> None:
        # `dataclass` would take the hash away, and put in an equality that fails on arrays.
        if name not in ("__eq__", "__hash__"):
            super().__setattr__(name, value)


@dataclasses.dataclass(frozen=True)
class _Attributes:
    """An object's attributes, which are compared and hashed by their `key`."""

    key: Hashable
    values: dict[str, Any] = dataclasses.field(compare=False)


_NO_ATTRIBUTES = _Attributes(frozenset(), {})


class Static(metaclass=_KeepsEquality):
    """Subclassing registers a pytree. Attributes are compared by value, be they arrays, lists or dictionaries."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        jax.tree_util.register_pytree_node(cls, lambda self: ((), self._attributes()), cls._rebuild)

    def _attributes(self) -> _Attributes:
        state: Any = object.__getstate__(self)  # Unlike `vars`, this sees slots too, and then gives a pair.
        if state is None:  # As for the usual semirings, which every call of a program compares.
            return _NO_ATTRIBUTES
        in_dictionary, in_slots = state if isinstance(state, tuple) else (state, None)
        found = (in_dictionary or {}) | (in_slots or {})

        def is_cached(name: str) -> bool:  # Reading such a property must not change what the object equals.
            return isinstance(getattr(type(self), name, None), functools.cached_property)

        values = {name: value for name, value in found.items() if not is_cached(name)}
        return _Attributes(_key(values), values)

    @classmethod
    def _rebuild(cls, attributes: _Attributes, _: Any) -> Self:
        # A subclass's `__init__` may take any arguments, and it may be frozen. So both are passed by.
        rebuilt = object.__new__(cls)
        for name, value in attributes.values.items():
            object.__setattr__(rebuilt, name, value)
        return rebuilt

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._attributes() == other._attributes()

    def __hash__(self) -> int:
        return hash((type(self), self._attributes()))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._attributes().values.items())
        return f"{type(self).__name__}({arguments})"


def _key(value: Any) -> Hashable:
    """Something hashable that is equal for equal values. Compiled programs are looked up by it."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError("a semiring's attributes are static and cannot be traced; put what varies in the weights")
    if isinstance(value, np.ndarray | jax.Array):
        return value.dtype, value.shape, np.asarray(value).tobytes()
    if isinstance(value, Mapping):
        return frozenset((name, _key(entry)) for name, entry in value.items())
    if isinstance(value, list | tuple):
        return type(value), *map(_key, value)
    if isinstance(value, Set):
        return frozenset(value)
    with contextlib.suppress(TypeError):
        hash(value)
        return value
    raise ValueError(f"a semiring's attributes must be hashable, or arrays or containers of such, unlike {value!r:.60}")
