"""Training a `PixelReader` on the places and backgrounds that tracking gives."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gwm_jax.data.frames import blocks
from gwm_jax.evaluation.geometry import spread
from gwm_jax.groups.numerics import safe_sqrt
from gwm_jax.methods.scene import pixels
from gwm_jax.methods.scene.pixels import PixelReader
from gwm_jax.methods.scene.tracking import PixelTrack, pooled
from gwm_jax.training.members import Members
from gwm_jax.training.phase import Inputs, Outcome, Phase, Variables
from gwm_jax.training.samplers import Pool, pools

_FRAMES = 8192
_BATCH = 16
_RATE = 1e-2
_RIVALS = 16  # the hottest other cells, against which the body's is trained
_JITTER = 1.5  # cells, by which the peak may miss
_RECOLOURED = 8  # of a batch. From the rest it learns whatever colour does tell.
_ERASING = 10.0  # the weight of that loss


class _Examples(NamedTuple):
    cells: np.ndarray  # (M, H, W, C)
    run: np.ndarray  # (M,)
    backgrounds: np.ndarray  # (R, H, W, C)
    place: np.ndarray  # (M, 2)
    pull: np.ndarray  # (M, 2) the step times its speed, which lies along any heading


def own_variables(variables: Variables) -> Variables:
    return {name: variables[name]["reader"] for name in ("params", "constants")}


def phase(
    reader: PixelReader, track: PixelTrack, speed: np.ndarray, members: Members, steps: int
) -> Phase:
    """Lowers the sum of the heat map's cross-entropy, and the errors of the `Look`."""

    def inputs(variables: Variables, _: int) -> Inputs:
        data, span = track.data, variables["constants"]["reader"]["span"][0]
        rows = spread(np.arange(len(data)), _FRAMES)
        frames = map(data.observations.as_images, blocks(data.frames, data.source[rows]))
        cells = np.concatenate([(pooled(x, track.side) / span).astype(np.float16) for x in frames])
        pull = track.steps * speed[:, None]
        pull = (pull / (np.linalg.norm(pull, axis=1).mean() or 1))[rows].astype(np.float32)
        backgrounds = (track.backgrounds / span).astype(np.float16)
        examples = _Examples(cells, track.run[rows], backgrounds, track.place[0, rows], pull)
        every = pools([np.arange(len(rows))] * len(members.seed_numbers))
        return Inputs(examples, members.stack(every))

    def loss(
        variables: Variables, key: jax.Array, inputs: Inputs[_Examples, Pool], _: jax.Array
    ) -> Outcome:
        (which, colours, jitter), examples = jax.random.split(key, 3), inputs.shared
        rows, own = inputs.own.draw(which, _BATCH), own_variables(variables)
        apply: Any = functools.partial(reader.apply, own)
        place, pull = examples.place[rows], examples.pull[rows]
        given = examples.cells[rows], examples.backgrounds[examples.run[rows]]
        cells, background = _recoloured(colours, place, *(x.astype(jnp.float32) for x in given))

        features = pixels.shape_features(cells)
        heat = reader.apply(jax.lax.stop_gradient(own), features, method="heat_map")
        candidates = jnp.hstack([jnp.round(place)[:, None], _hottest(heat, place, reader.radius)])
        terms = {
            "finding": -jax.nn.log_softmax(apply(features, candidates, method="heat_at"))[:, 0]
        }

        centre = jnp.round(
            place + _JITTER * jax.random.uniform(jitter, place.shape, minval=-1) ** 3
        )
        look = apply(cells, centre, method="look")
        bare = apply(background, centre, method="occupancy").clip(0, 1)
        bare = jax.vmap(pixels.window, (0, 0, None))(bare, centre, reader.space.reach)
        terms["placing"] = safe_sqrt(jnp.sum((look.place - place) ** 2, axis=1))
        terms["erasing"] = _ERASING * jnp.abs(look.occupancy - bare)
        if reader.space.has_heading:
            # New colours can swap a body's front and back.
            facing, pull = look.facing[_RECOLOURED:], pull[_RECOLOURED:]
            strength = jnp.linalg.norm(pull, axis=1, keepdims=True)
            terms["heading"] = safe_sqrt(jnp.sum((strength * facing - pull) ** 2, axis=1))
        means = jax.tree.map(jnp.mean, terms)
        return Outcome(jnp.stack([*means.values()]).sum(), means)

    schedule = optax.warmup_cosine_decay_schedule(0, _RATE, steps // 20, steps)
    return Phase(
        name="finder",
        steps=steps,
        trains=("reader",),
        optimizer=optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule)),
        inputs=inputs,
        sample=lambda key, _: key,
        loss=loss,
    )


def _hottest(heat: Any, place: jax.Array, radius: int) -> jax.Array:
    """(B, M, 2) cells of the heat map that are not the body's."""
    grid = np.indices(heat.shape[1:], np.float32)[::-1].reshape(2, -1).T
    is_far = jnp.sum((grid - place[:, None]) ** 2, axis=-1) > (radius / 2) ** 2
    found = jax.lax.top_k(jnp.where(is_far, heat.reshape(is_far.shape), -jnp.inf), _RIVALS)[1]
    return jnp.asarray(grid)[found]


def _recoloured(key: jax.Array, place: Any, cells: Any, background: Any) -> tuple[jax.Array, ...]:
    """Under a linear map of colours that gives the body and the walls random ones."""
    count, channels = len(cells), cells.shape[-1]
    every, (x, y) = jnp.arange(count), jnp.round(place).astype(int).T
    scene = pixels.from_floor(background).reshape(count, -1, channels)
    wall = scene[every, jnp.sum(scene**2, axis=-1).argmax(axis=1)]
    tints = jnp.stack([pixels.from_floor(cells)[every, y, x], wall], axis=1)
    new, rest = jax.random.split(key)
    colours = jax.random.uniform(new, (count, 3, channels))
    usual = jax.random.normal(rest, (count, channels, channels)) / channels
    wanted = colours[:, 1:] - colours[:, :1] - tints @ usual
    mix = usual + tints.mT @ jnp.linalg.solve(tints @ tints.mT + 1e-3 * jnp.eye(2), wanted)
    mix = jnp.where(every[:, None, None] < _RECOLOURED, mix, jnp.eye(channels))
    return tuple(jnp.einsum("bhwc,bcd->bhwd", each, mix) for each in (cells, background))
