"""A hash of a user's function or object that follows its code, and the values that it reads."""

import dataclasses
import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping

import jax
import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.dtype, range, slice)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OURS = ("gwm_jax", "jax", "jaxlib", "flax", "optax", "numpy", "builtins")
# Bookkeeping, which differs between processes or with use.
_UNREAD = {"parent", "scope", "_id", "_state", "_parent_ref", "_trace_state", "_pytree__state"}


def fingerprint(part: object) -> str:
    """The same in every process of one Python version, wherever the code's lines stand."""
    digest = hashlib.sha256()
    for token in _Walk(part).tokens(part):
        digest.update(token if isinstance(token, bytes) else token.encode())
        digest.update(b"\0")
    return digest.hexdigest()[:16]


class _Walk:
    """Code in an installed library counts by its name alone, unless it is the part's own."""

    def __init__(self, root: object) -> None:
        self._home = _package(root if isinstance(root, types.FunctionType) else type(root))
        self._seen: dict[int, object] = {}  # held, so that no id is used again

    def tokens(self, value: object) -> Iterator[str | bytes]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, jax.Array | np.ndarray | np.generic):
            is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(
                value.dtype, jax.dtypes.prng_key
            )
            array = np.asarray(jax.random.key_data(value) if is_key else value)  # type: ignore[arg-type]
            yield f"{array.dtype}{array.shape}"
            yield b"" if array.dtype.hasobject else array.tobytes()
        elif isinstance(value, types.ModuleType):
            yield value.__name__
        elif id(value) not in self._seen or isinstance(value, tuple | frozenset):
            self._seen[id(value)] = value
            yield getattr(value, "__qualname__", None) or type(value).__qualname__
            for inner in self._contents(value):
                yield from self.tokens(inner)

    def _contents(self, value: object) -> list[object]:
        if isinstance(value, Mapping):
            return [item for item in value.items() if item[0] not in _UNREAD]
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return [sorted(map(repr, value))]
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_names, value.co_consts]
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, type):
            kinds = [kind for kind in value.__mro__ if self._is_users(kind)]
            return [each for kind in kinds for each in vars(kind).items() if _is_behaviour(*each)]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if (inner := getattr(value, "__wrapped__", None)) is not None:  # as under jax.jit
            return [inner]
        return self._of_object(value)

    def _of_object(self, value: object) -> list[object]:
        if dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value)]
            return [type(value), {name: getattr(value, name, None) for name in names}]
        if not jax.tree_util.all_leaves([value]) and not hasattr(value, "__dict__"):
            return [type(value), jax.tree.leaves(value)]
        # A logger or a file of some library says nothing of what the code computes.
        is_telling = self._is_users(type(value)) or _package(type(value)) in _OURS
        held = getattr(value, "__dict__", {}) if is_telling else {}
        return [
            type(value),
            dict(sorted(held.items())),
            jax.tree.leaves(value) if is_telling else (),
        ]

    def _of_function(self, function: types.FunctionType) -> list[object]:
        if inner := getattr(function, "__wrapped__", None):
            own = (
                self._is_users(function)
                and function.__globals__.get("__name__", "").partition(".")[0] not in _OURS
            )
            return [inner, function.__code__ if own else None]
        cells = [
            cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()
        ]
        if not self._is_users(function):
            return [cells]
        names = list(dict.fromkeys(_names(function.__code__)))
        read = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [
            m for m in [*read, *cells] if isinstance(m, types.ModuleType) and self._is_users(m)
        ]
        read += [vars(module)[name] for module in modules for name in names if name in vars(module)]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, read]

    def _is_users(self, value: object) -> bool:
        package = _package(value)
        if package in _OURS or package in sys.stdlib_module_names - {"__main__"}:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package == self._home or not file.startswith(_LIBRARIES)


def _package(value: object) -> str:
    name = (
        value.__name__
        if isinstance(value, types.ModuleType)
        else getattr(value, "__module__", None)
    )
    return (name or "").partition(".")[0]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_behaviour(name: str, member: object) -> bool:
    """Of a class's entries, those that its author wrote, and no decorator."""
    if name.startswith("__") or name.startswith(("_abc", "_pytree", "_flax", "_state", "_parent")):
        return name == "__call__"
    return name not in _UNREAD
