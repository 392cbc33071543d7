"""Training Δ on what the body saw around it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax.blocks import in_blocks, in_single_precision
from gwm_jax.data.dataset import Dataset, first_seen_ids
from gwm_jax.groups.numerics import safe_sqrt
from gwm_jax.methods.scene import moves, pixels
from gwm_jax.methods.scene.network import SceneNetwork
from gwm_jax.methods.scene.space import Scene
from gwm_jax.methods.scene.tiles import TileTrack
from gwm_jax.methods.scene.tracking import PixelTrack
from gwm_jax.training.members import Members, of_member
from gwm_jax.training.optimizers import Optimizer
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.samplers import Pool, pools

_HINDERED = 0.3  # of the mean step, by which one must differ from the free one
_SPARSITY = 1e-2  # the cost of each cell that Δ reads, shared among those in its view
_SMOOTHING = 0.05  # cells. Below this, an error counts as its square.


class Steps(NamedTuple):
    """N transitions in the body's frame."""

    view: Any  # (N, P, F + 1)
    present: Any  # (N, K)
    step: Any  # (N, step_size)
    tiles: Any  # (N, P) the kinds in the same cells afterwards, or −1 where the body hides one


class _Own(NamedTuple):
    steps: Steps
    free: np.ndarray
    rows: Pool


def is_success(data: Dataset, usual: Any) -> np.ndarray:
    return np.zeros(len(data), bool) if data.reward is None else data.reward > usual


def is_ending(data: Dataset) -> np.ndarray:
    return np.zeros(len(data), bool) if data.terminal is None else data.terminal


def between(network: SceneNetwork, z: Scene, later: Scene) -> Steps:
    space = network.group
    view = jax.vmap(space.view)(*z)
    step = space.poses.log(space.poses.compose(space.poses.inverse(z.pose), later.pose))
    tiles = jnp.zeros((len(step), 0), jnp.int8)
    if network.rule.rewrites:
        shown = later.cells * (space.is_visible(z) & space.is_visible(later))[..., None]
        after = jax.vmap(space.view)(z.pose, shown)[..., :-1]
        tiles = jnp.where(after.any(axis=-1), after.argmax(axis=-1), -1).astype(jnp.int8)
    return Steps(view.astype(jnp.float16), space.present(z.cells), step, tiles)


def phase(
    network: SceneNetwork,
    track: TileTrack | PixelTrack,
    members: Members,
    schedule: tuple[Optimizer, int, int],
) -> Phase:
    """Lowers the step's unsquared error, and the cross-entropy of tiles, endings and rewards.

    A group lasso on the cells that Δ reads keeps the rule from leaning on what merely went along
    with its cause in the training layouts.
    """
    (optimizer, steps, batch_size), data, space = schedule, track.data, network.group

    def inputs(variables: Variables, _: int) -> Inputs:
        each = []
        labels = is_ending(data), is_success(data, variables["constants"]["rewards"][0, 0])
        for member in range(1 if space.is_tiled else len(members)):
            seen = _recorded(network, of_member(variables, member), track)
            free = moves.free_steps(moves.action_features(data), seen.step)
            each.append((seen, free, _balanced(data, seen, free, labels)))
        *tables, rows = zip(*each * (len(members) // len(each)), strict=True)
        stacked = (jax.tree.map(lambda *x: np.stack(x), *own) for own in (*tables, pools(rows)))
        return Inputs((data.action, *labels), _Own(*stacked))

    def loss(variables: Variables, key: jax.Array, inputs: Inputs, _: jax.Array) -> Outcome:
        which, colours = jax.random.split(key)
        rows = inputs.own.rows.draw(which, batch_size)
        seen, (action, ends, succeeds) = jax.tree.map(
            lambda x: x[rows], (inputs.own.steps, inputs.shared)
        )
        view = seen.view.astype(jnp.float32)
        view = view if space.is_tiled else _recoloured(colours, view)
        constants = variables["constants"]["rule"] | {"free": inputs.own.free}
        own = {"params": variables["params"]["rule"], "constants": constants}
        effect: Any = network.rule.apply(own, view, seen.present, action)
        terms = {
            "motion": jnp.sqrt(jnp.sum((effect.step - seen.step) ** 2, axis=1) + _SMOOTHING**2),
            "ending": optax.sigmoid_binary_cross_entropy(effect.ending, ends),
            "success": optax.sigmoid_binary_cross_entropy(effect.success, succeeds),
            "sparsity": _SPARSITY * _cells_read(own["params"]["sight"]["kernel"], view.shape),
        }
        if network.rule.rewrites:
            known = jax.nn.one_hot(seen.tiles, effect.tiles.shape[-1])
            terms["tiles"] = optax.softmax_cross_entropy(effect.tiles, known).sum(axis=1)
        means = jax.tree.map(jnp.mean, terms)
        carried = {"constants": variables["constants"] | {"rule": constants}}
        return Outcome(jnp.stack([*means.values()]).sum(), means, carried)

    return Phase(
        name="main",
        steps=steps,
        trains=("rule",),
        optimizer=optimizer.over(steps),
        inputs=inputs,
        sample=lambda key, _: key,
        loss=loss,
        rate_factor=optimizer.rate_factor,
    )


def _recorded(network: SceneNetwork, variables: Variables, track: TileTrack | PixelTrack) -> Steps:
    """Pictures' scenes are their backgrounds, so that Δ never learns from a body painted out."""
    data = track.data
    apply: Any = functools.partial(network.apply, jax.device_put(variables))

    def of_tiles(before: jax.Array, after: jax.Array) -> Steps:
        scenes = (apply(x, method=lambda own, x: own.reader.scene(x)) for x in (before, after))
        return between(network, *scenes)

    def of_pixels(given: Any) -> Steps:
        frames, places, background = given
        scenes = (
            apply(*end, background, method=_with_background)
            for end in zip(frames, places, strict=True)
        )
        return between(network, *scenes)

    def read(rows: np.ndarray) -> Any:
        assert isinstance(track, PixelTrack)
        frames = [data.read(end[rows]) for end in (data.source, data.target)]
        return frames, track.place[:, rows], track.backgrounds[track.run[rows]]

    def compiled(function: Callable[..., Steps]) -> Callable[..., Steps]:
        return jax.jit(in_single_precision(function))

    if isinstance(track, TileTrack):
        return in_blocks(compiled(of_tiles), *track.grids.reshape(2, len(data), -1, track.columns))
    return in_blocks(compiled(of_pixels), np.arange(len(data)), read=read)


def _with_background(
    network: Any, frames: jax.Array, place: jax.Array, background: jax.Array
) -> Scene:
    reader, centre = network.reader, jnp.round(place)
    look, bare = reader.look(reader.cells(frames), centre), background / reader.span.value
    cells = pixels.with_colours(reader.occupancy(bare, centre).clip(0, 1), bare)
    return Scene(reader.pose(look._replace(place=place)), cells)


def _balanced(
    data: Dataset, seen: Steps, free: np.ndarray, labels: tuple[np.ndarray, ...]
) -> np.ndarray:
    """Every row, and as many again in which each sort of outcome is equally common."""
    missed = np.linalg.norm(seen.step - moves.action_features(data) @ free, axis=1)
    sorts = [missed > _HINDERED * np.linalg.norm(seen.step, axis=1).mean(), *labels]
    sorts += [data.action] * data.actions.is_discrete
    if seen.tiles.size:
        is_new = (seen.tiles >= 0) & (seen.tiles != seen.view[..., :-1].argmax(axis=-1))
        sorts.append(np.where(is_new, seen.tiles, -1).max(axis=1))
    sort = first_seen_ids(np.column_stack(sorts))
    count = sort.max() + 1
    each = (np.resize(np.flatnonzero(sort == n), -(-len(data) // count)) for n in range(count))
    return np.concatenate([np.arange(len(data)), *each])


def _recoloured(key: jax.Array, view: jax.Array) -> jax.Array:
    """Half of the batch under random affine maps of the colours."""
    count, channels = len(view), view.shape[-1] - 2
    mix = jax.random.uniform(key, (count, channels + 1, channels), minval=-1) / channels
    new = view[..., :-1] @ mix.at[:, 0].set(0.5 + channels * mix[:, 0] / 2)
    is_new = jnp.arange(count)[:, None, None] % 2
    return view.at[..., 1:-1].set(jnp.where(is_new, new, view[..., 1:-1]))


def _cells_read(kernel: jax.Array, view_shape: tuple[int, ...]) -> jax.Array:
    """The sum of the norms of the weights from each cell, and from each kind that is present."""
    _, cells, depth = view_shape
    of_view, of_present = jnp.split(jnp.sum(kernel**2, axis=1), [cells * depth])
    squares = jnp.append(of_view.reshape(cells, depth).sum(axis=1), of_present)
    return safe_sqrt(squares).sum() / cells
