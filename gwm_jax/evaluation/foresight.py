"""How much of the next observation a latent foresees, beside a plain reference.

A latent that drops half of the world still predicts itself. So the observations are read off the
predicted latents, by a regression on other passes through the world. The reference is a plain
latent: a few principal components, predicted by the same regression and read in the same way.
What it adds to the model's own foresight has been lost. docs/evaluation.md has the method.
"""

import dataclasses
import functools
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.pca import principal_axes
from gwm_jax.data.thumbnails import summed, thumbnails
from gwm_jax.evaluation import readout, scoring
from gwm_jax.evaluation.nearest import nearest_latents
from gwm_jax.evaluation.sample import Sample, View
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.models.network import Latent
from gwm_jax.models.world_model import WorldModel

SHARES = "foreseen", "reference", "together", "lost"
_COMPONENTS = 16  # of the reference
_WORSE = 0.4  # of an entry's variance, that only the reference must explain for it to be lost
SURE = 4.0  # standard errors
_LOST = 0.02  # the share of all the variance that may lie in such entries
_BEHIND = 0.05  # the share of it that the reference may add in all
_NAMED = 6  # columns
_FINE = 4  # samples of a drawn frame, along the side of a thumbnail's pixel


def measure(trained: Trained, seed: int) -> Metrics:
    """One seed's, or nothing if the log is too short or never changes.

    Returns:
        The shares of the next observation's variance that are `foreseen`, that the `reference`
        foresees, that both do `together`, and that lie in `lost` entries. If `has_lost`, also
        the `lost_columns` of a vector, or the `shortfall` (H, W) over a picture.
    """
    model, data, observed = trained.models[seed], trained.data, trained.observed or trained.data
    if not (test := _test(observed, trained.scored[seed], trained.split == "pairs")):
        return {}
    sample, rows = test.sample, test.sample.rows[test.asked]
    start = scoring.encode_frames(model, data, data.source[rows])
    start = scoring.with_past(model, data, start, rows)
    predicted = scoring.roll_out(model, data, start, rows, 1)

    def of_known(frames: np.ndarray) -> Latent:
        return scoring.encode_frames(model, data, frames[sample.rows[test.known]])

    later = scoring.after_step(model, data, of_known(data.target), sample.rows[test.known])
    known, asked = _features(model, later), _features(model, predicted)
    true = sample.after[test.asked]
    unaided = [np.zeros_like(true), sample.median[test.asked]]
    ours = [test.read(view, known, asked) for view in sample.views]
    if model.network.keeps_observation:  # so the change is read, off the latents at both ends
        earlier, drawn = of_known(data.source), np.zeros_like(sample.before)
        drawn[test.known] = _drawn_change(model, earlier, later)
        drawn[test.asked] = _drawn_change(model, start, predicted)
        ends = (
            np.hstack([_features(model, earlier), known]),
            np.hstack([_features(model, start), asked]),
        )
        offset = sample.before + sample.gain * drawn
        ours += [test.read(view._replace(offset=offset), *ends) for view in sample.views]
    elif (drawn := in_blocks(functools.partial(model.call, "sketch"), predicted)) is not None:
        ours.append(_traced(drawn, true, _thumbnail_shape(observed)))
    elif data.is_lattice:  # a prediction then names a state
        ours.append(sample.after[test.known][nearest_latents(model.group, predicted, later)[:, 0]])
    if model.network.decodes and len(observed.observations.shape) == 1:
        decoded = in_blocks(functools.partial(model.call, "decode"), predicted)
        if decoded.shape == true.shape:  # NaN is what the model does not know
            decoded = (decoded - sample.centre) * sample.gain
            ours.append(np.where(np.isnan(decoded), readout.best(ours, true), decoded))
    ours, plain = unaided + ours, unaided + [each.guess for each in test.references]
    both = [*ours, *plain, *test.with_references(known, asked)]
    errors = ((readout.best(each, true) - true) ** 2 for each in (ours, plain, both, unaided))
    return _compared(observed, *errors)


def has_lost(evidence: Metrics) -> bool:
    foreseen, together, lost = (evidence.get(name, 0) for name in ("foreseen", "together", "lost"))
    return lost > _LOST or together - foreseen > _BEHIND


def in_words(evidence: Metrics) -> str:
    """A clause on what was lost."""
    words = (
        f"It foresees {evidence['foreseen']:.0%} of the next observation, and with the help of a "
        f"plain reference {evidence['together']:.0%}"
    )
    if columns := evidence.get("lost_columns"):
        more = f" and {len(columns) - _NAMED} more" if len(columns) > _NAMED else ""
        return f"{words}: it has lost {', '.join(columns[:_NAMED])}{more}"
    return words + " (the report shows where in the frame)" * ("shortfall" in evidence)


class _Reference(NamedTuple):
    """The plain latent of one view."""

    known: np.ndarray  # (N, K)
    predicted: np.ndarray  # (Q, K)
    guess: np.ndarray  # (Q, D)


@dataclasses.dataclass(frozen=True, eq=False)
class _Test:
    """The observations of a sample's `asked` rows are to be read off those of the `known` ones."""

    sample: Sample
    known: np.ndarray
    asked: np.ndarray
    action: np.ndarray | None  # (N, A) of the whole sample. None where states recur.

    def read(self, view: View, x: np.ndarray, x_asked: np.ndarray, hints: int = 0) -> np.ndarray:
        """(Q, D) from features of the known rows, and of the asked ones."""
        targets = view.of(self.sample.after)
        true = targets[self.asked]
        # A sharp prediction in the wrong place costs double, so each may fade towards the mean.
        faded = (
            guess * np.clip(np.vdot(guess, true) / (np.vdot(guess, guess) or 1), 0, 1)
            for guess in readout.guesses(x, targets[self.known], x_asked, true, hints)
        )
        return view.undone(readout.best(faded, true), self.asked)

    def with_references(self, x: np.ndarray, x_asked: np.ndarray) -> Iterator[np.ndarray]:
        """As `read` in each view, with its plain latent beside these features."""
        for view, plain in zip(self.sample.views, self.references, strict=True):
            known = np.hstack([x.reshape(len(x), -1), plain.known])
            asked = np.hstack([x_asked.reshape(len(x_asked), -1), plain.predicted])
            yield self.read(view, known, asked, hints=plain.known.shape[1])

    @functools.cached_property
    def references(self) -> list[_Reference]:
        return list(map(self._reference, self.sample.views))

    def _reference(self, view: View) -> _Reference:
        sample, known, asked = self.sample, self.known, self.asked
        seen = list(map(view.of, (sample.hint, sample.before, sample.after)))
        axes = principal_axes(seen[-1][known], _COMPONENTS)[0]
        hint, before, after = (x @ axes for x in seen)
        predicted = hint[asked]
        if self.action is not None:
            x, true = np.hstack([before, before - hint, self.action]), after[asked]
            predicted = readout.best(readout.guesses(x[known], after[known], x[asked], true), true)
        return _Reference(after[known], predicted, self.read(view, after[known], predicted))


# One sample serves every seed, and one test all that hold out the same rows.
_TESTS = weakref.WeakKeyDictionary[Dataset, tuple[Sample | None, _Test | None]]()


def _test(data: Dataset, scored: np.ndarray, shares_states: bool) -> _Test | None:
    sample, test = _TESTS.get(data) or (Sample.of(data), None)
    if sample:
        known, asked = sample.split(scored, shares_states)
        if not (test and np.array_equal(test.asked, asked)):
            action = data.actions.amounts(data.action[sample.rows])
            action = np.eye(data.actions.width)[action] if data.actions.is_discrete else action
            test = _Test(sample, known, asked, None if data.is_lattice else action)
    _TESTS[data] = sample, test
    return test


def _compared(
    data: Dataset, ours: np.ndarray, reference: np.ndarray, both: np.ndarray, unaided: np.ndarray
) -> Metrics:
    """From the squared errors (Q, D) of each, and those with no latent at all."""
    extra, variance = (ours - both).mean(axis=0), unaided.mean(axis=0)
    if not (total := variance.sum()):
        return {}
    noise = SURE * (ours - both).std(axis=0) / np.sqrt(len(ours))
    is_lost = extra > np.maximum(_WORSE * variance, noise)
    shares = (float(1 - each.mean(axis=0).sum() / total) for each in (ours, reference, both))
    result: Metrics = dict(zip(SHARES, [*shares, float(extra[is_lost].sum() / total)], strict=True))
    observations = data.observations
    if has_lost(result) and observations.is_image:
        by_pixel = extra.reshape(_thumbnail_shape(data)).sum(axis=-1)
        result["shortfall"] = (by_pixel / total).round(5).tolist()
    elif has_lost(result) and len(extra) == observations.size:
        names = observations.columns or [f"column {n}" for n in range(len(extra))]
        result["lost_columns"] = [names[n] for n in np.argsort(-extra) if is_lost[n]]
    return result


def _thumbnail_shape(data: Dataset) -> tuple[int, ...]:
    return thumbnails(data.read(data.source[:1]), data.observations).shape[1:]


def _traced(drawn: np.ndarray, true: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(Q, D) a model's own frames, at the size of the `true` thumbnails and in their units."""
    rows, columns, channels = shape
    fine = jax.image.resize(drawn, (len(drawn), _FINE * rows, _FINE * columns, channels), "linear")
    x = summed(np.asarray(fine), _FINE, _FINE).reshape(true.shape)
    x, mean = x - x.mean(axis=0), true.mean(axis=0)
    return mean + x * np.sum(x * (true - mean), axis=0) / np.maximum(np.sum(x**2, axis=0), 1e-6)


def _drawn_change(model: WorldModel, earlier: Latent, later: Latent) -> np.ndarray:
    """(N, D) between the thumbnails of latents that hold their frames. (N, 1) of 0 if undrawn."""
    observations = model.observations

    def change(*ends: Latent) -> np.ndarray:
        before, after = (model.call("sketch", z) for z in ends)
        if before is None:
            return np.zeros((len(jax.tree.leaves(ends)[0]), 1))
        frames = np.asarray(after - before)
        if observations.channels_first and not observations.is_image:
            frames = np.moveaxis(frames, -1, 1)
        return thumbnails(frames, observations).reshape(len(frames), -1)

    return in_blocks(change, earlier, later, size=64)


def _features(model: WorldModel, z: Latent) -> np.ndarray:
    features = in_blocks(functools.partial(model.call, "readout_features"), z)
    return np.nan_to_num(features, posinf=0, neginf=0).astype(float)
