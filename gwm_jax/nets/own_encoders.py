"""Users' encoders: a Linen or NNX module, with dropout or batch norm, or a frozen function."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.errors import InputError

if TYPE_CHECKING:
    from flax import nnx

_Function = Callable[[jax.Array], jax.Array]
# The arguments by which modules ask whether they are training, and the value that says so.
_MODES = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


@dataclasses.dataclass(frozen=True)
class Frozen:
    """A pretrained function as an encoder. It is never trained, and runs once for each frame.

    Attributes:
        function: a JAX function from float32 observations in their stored range, (B, D) or
            (B, H, W, C), to features (B, ...). A small network maps those to the latent.

    Example:
        >>> import gwm_jax as gwm
        >>> encoder = gwm.methods.Frozen(lambda images: images.mean(axis=(2, 3)))
    """

    function: _Function


Own: TypeAlias = nn.Module | Frozen | _Function  # an NNX module is callable too


def is_nnx(encoder: object) -> bool:
    """Without importing NNX, which takes a while."""
    return any(kind.__module__.startswith("flax.nnx") for kind in type(encoder).__mro__)


def as_linen(encoder: Any) -> nn.Module:
    if isinstance(encoder, type) or not callable(encoder):
        raise InputError(
            f"encoder is {encoder!r}; give a name, a Flax module's instance or a function."
        )
    return _FromNNX(_Snapshot.of(encoder)) if is_nnx(encoder) else _without_lists(encoder)


def _without_lists(value: Any) -> Any:
    """A module is a static argument of jit, which cannot hash the list in an `nn.Sequential`."""
    if type(value) in (list, tuple):
        return tuple(map(_without_lists, value))
    if not isinstance(value, nn.Module):
        return value
    held = {
        field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init
    }
    lists = {name: _without_lists(x) for name, x in held.items() if isinstance(x, list)}
    return value.clone(**lists) if lists else value


def features(encoder: Callable[..., jax.Array], x: jax.Array, train: bool) -> jax.Array:
    """`encoder(x)`, with its dropout and batch norm in the right mode however it asks for that."""
    with nn.intercept_methods(functools.partial(_in_mode, train)):
        result = encoder(x, **_mode_arguments(encoder, train))
    if not hasattr(result, "shape") or result.shape[:1] != x.shape[:1]:
        raise InputError(f"The encoder must map {x.shape} to one array with as many rows.")
    return result


def _mode_arguments(encoder: Callable[..., jax.Array], train: bool) -> dict[str, bool]:
    if isinstance(encoder, nn.Dropout | nn.BatchNorm) or not (
        isinstance(encoder, nn.Module) or is_nnx(encoder)
    ):
        return {}
    names = inspect.signature(encoder.__call__).parameters  # type: ignore[operator]
    return {name: train == value for name, value in _MODES.items() if name in names}


def _in_mode(train: bool, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Out of training, no layer drops or gathers statistics. In it, any that was not told does."""
    layer = context.module
    name = {nn.Dropout: "deterministic", nn.BatchNorm: "use_running_average"}.get(type(layer))
    if name is None or context.method_name != "__call__":
        return call(*args, **kwargs)
    field = getattr(layer, name)
    is_off = not train or any((field, kwargs.get(name), *args[1:2]))
    object.__setattr__(layer, name, None)  # Flax takes a field or an argument, but not both
    try:
        return call(args[0], **kwargs | {name: is_off})
    finally:
        object.__setattr__(layer, name, field)


@dataclasses.dataclass(frozen=True, eq=False)
class _Snapshot:
    """An NNX module as it was given. It hashes by identity, so a Linen module can hold it."""

    graph: "nnx.GraphDef[Any]"
    params: "nnx.State[Any, Any]"
    statistics: "nnx.State[Any, Any]"
    rest: "nnx.State[Any, Any]"

    @classmethod
    def of(cls, module: "nnx.Module") -> "_Snapshot":
        from flax import nnx

        graph, *states = nnx.split(module, nnx.Param, nnx.BatchStat, ...)
        return cls(graph, *jax.tree.map(lambda leaf: leaf, states))


class _FromNNX(nn.Module):
    """Every seed starts from the module's own weights, which may be pretrained."""

    given: _Snapshot

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        from flax import nnx

        given, key = self.given, self.make_rng("dropout") if train else None
        params = {n: self.param(n, lambda _, x=leaf: x) for n, leaf in _named(given.params).items()}
        statistics = {
            name: self.variable("batch_stats", f"{name} statistic", lambda x=leaf: x)
            for name, leaf in _named(given.statistics).items()
        }
        module = nnx.merge(
            given.graph,
            _refilled(given.params, params.values()),
            _refilled(given.statistics, (each.value for each in statistics.values())),
            _refilled(
                given.rest,
                (_reseeded(leaf, key, n) for n, leaf in enumerate(jax.tree.leaves(given.rest))),
            ),
        )
        module.train() if train else module.eval()
        result = module(x, **_mode_arguments(module, train))
        if train:
            gathered = jax.tree.leaves(nnx.state(module, nnx.BatchStat))
            for variable, value in zip(statistics.values(), gathered, strict=True):
                variable.value = value
        return result


def _named(state: object) -> dict[str, jax.Array]:
    pairs = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in pairs}


def _refilled(state: Any, leaves: Any) -> Any:
    return jax.tree.unflatten(jax.tree.structure(state), leaves)


def _reseeded(leaf: jax.Array, key: jax.Array | None, number: int) -> jax.Array:
    is_key = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return (
        jax.random.split(jax.random.fold_in(key, number), leaf.shape)
        if is_key and key is not None
        else leaf
    )
