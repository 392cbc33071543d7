"""Whether a model works, from evidence that needs no true state. docs/evaluation.md explains it.

`python -m experiments.calibration` compares it with the true state.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.mapping.hidden_speed import HIDDEN
from gwm_jax.training.checkpoints import json_numbers

# Bars on the model's error, over that of a trivial prediction.
_NO_BETTER = 0.9
TOO_WRONG = 0.6  # after one step, or after a rollout
_IGNORES_ACTIONS = 0.9  # over its own with shuffled actions
_OVERFITTED = 2.0  # held-out error over training error
_OVERFITTED_ON_FEW = 1.5
_FEW_ROWS = 1000  # for training
_SLIGHT_ERROR = 0.125  # steps' lengths
# A few held-out moves may all be blocked, so no change counts as at least so wrong.
_BLOCKED = 0.5  # steps' lengths
# Bars on the latent's geometry; see `structure.measure`.
_GAP_DEGREES = 30
_IRREGULAR_TURN = 0.5
_IRREGULAR_REST = 0.7
_MERGED = 0.04
_SHIFTED = 0.7
_FEW_STEPS = 1000  # of training


class Examiner(Protocol):
    """What the verdict asks of a method. `Method` describes each."""

    def evidence(self, trained: Trained, seed: int) -> Metrics: ...

    def defects(self, metrics: Metrics, seed: int) -> Iterable[str]: ...

    def remedy(self, metrics: Metrics, seed: int, usual: str | None) -> str: ...


def measure(trained: Trained, metrics: Metrics, method: Examiner, steps: int | None) -> Metrics:
    """Each seed's "verdict", its "reasons" and the "evidence", given its other `metrics`."""
    result: Metrics = {"verdict": [], "reasons": [], "evidence": []}
    for number in range(len(trained.models)):
        evidence = method.evidence(trained, number)
        verdict, reasons = _Case(trained, metrics, method, steps, number, evidence).decide()
        result["verdict"].append(verdict)
        result["reasons"].append(reasons)
        whole = {"horizons", "winding"}
        result["evidence"].append(
            {k: v if k in whole else json_numbers(v) for k, v in evidence.items()}
        )
    return result


class _Case(NamedTuple):
    """One seed."""

    trained: Trained
    metrics: Metrics
    method: Examiner
    steps: int | None  # of its main phase
    number: int
    evidence: Metrics

    def decide(self) -> tuple[str, list[str]]:
        status = self.metrics["status"][self.number]
        if status == "diverged":
            return "failed", ["Its loss or weights became NaN; lower --config.learning_rate."]
        if status == "collapsed" or not math.isfinite(self._share(0)):
            defect = "It puts 100% of the observations at one point"
            return "failed", [f"{defect}; check that the encoder and losses can tell them apart."]
        scores = self.metrics["test" if "test" in self.metrics else "train"]
        own, trivial = (each["mrr"][self.number] for each in (scores, self.metrics["no_change"]))
        if self._share(0) >= _NO_BETTER and 100 - own >= _NO_BETTER * (100 - trivial):
            defect = (
                f"It predicts no better than “no change”, with {self._share(0):.0%} of that error "
                f"and an MRR of {own:.1f} against {trivial:.1f}"
            )
            return "failed", [f"{defect}; {self._remedy()}."]
        defects = [*self._errors(), *self._flaws(), *self.method.defects(self.metrics, self.number)]
        if not defects:
            return "good", []
        remedy = self._remedy()
        return "weak", [f"{defect}; {remedy}." for defect in defects]

    def _share(self, at: int) -> float:
        """The model's error over that of no change, at one of the horizons."""
        return self.evidence["error"][at] / max(self.evidence["no_change"][at], _BLOCKED)

    def _action_insensitivity(self) -> float:
        """The model's error over that with shuffled actions, or 0 if the actions are all one."""
        actions = self.trained.data.action
        error, shuffled = self.evidence["error"][0], self.evidence["shuffled"]
        return error / shuffled if shuffled and (actions != actions[0]).any() else 0.0

    def _errors(self) -> Iterator[str]:
        """The first defect of its predictions."""
        rows = self._training_rows()
        if wrong := [at for at in (0, -1) if self._share(at) > TOO_WRONG]:
            steps, share = self.evidence["horizons"][wrong[0]], self._share(wrong[0])
            ahead = "one step" if steps == 1 else f"{steps} steps"
            yield f"Its error after {ahead} is {share:.0%} of that of “no change”"
        elif self._action_insensitivity() > _IGNORES_ACTIONS:
            share = self._action_insensitivity()
            yield f"Its error is {share:.0%} of what it is with shuffled actions"
        elif (
            self._is_overfitted() and rows < _FEW_ROWS and self.evidence["error"][0] > _SLIGHT_ERROR
        ):
            yield f"Its {rows} training steps may show only a part of the world"

    def _training_rows(self) -> int:
        return len(self.trained.splits[self.number].train)

    def _is_overfitted(self) -> bool:
        error, known = self.evidence["error"][0], self.evidence.get("train_error", math.inf)
        bar = _OVERFITTED_ON_FEW if self._training_rows() < _FEW_ROWS else _OVERFITTED
        return error > bar * known and not self.trained.data.states_recur

    def _flaws(self) -> Iterator[str]:
        """The defects of its latent's geometry."""
        circles = (self.evidence.get(name, ()) for name in ("gap", "winding", "irregular"))
        for number, (gap, winding, irregular) in enumerate(zip(*circles, strict=True)):
            if gap > _GAP_DEGREES:
                yield f"No state lies on {gap:.0f}° of circle {number}, so it may be a line"
            elif winding > 1:
                yield f"Circle {number} is wound so that its smallest turn passes {winding} states"
            elif irregular > _IRREGULAR_TURN:
                yield f"The action and speeds leave {irregular:.0%} of circle {number}'s turns open"
        if (irregular := self.evidence.get("irregular_rotation", 0)) > _IRREGULAR_TURN:
            yield f"The action and speeds leave {irregular:.0%} of its rotations open"
        if (irregular := self.evidence.get("irregular_rest", 0)) > _IRREGULAR_REST:
            yield f"An action is not one step everywhere: {irregular:.0%} of the movement varies"
        if (merged := self.evidence.get("merged", 0)) > _MERGED:
            yield f"It puts {merged:.0%} of the states where a different one lies"

    def _remedy(self) -> str:
        return self.method.remedy(self.metrics, self.number, self._usual_remedy())

    def _usual_remedy(self) -> str | None:
        """The likeliest cure, by the signs that tell the causes apart."""
        data, evidence, steps = self.trained.data, self.evidence, self.steps
        inspect = "check with gwm inspect that each action stands in the row of its step"
        if evidence.get("shifted", 1) < _SHIFTED:
            return f"a neighbouring row's action explains the steps better, so {inspect}"
        if steps is not None and steps < _FEW_STEPS:
            return f"train for more than {steps} steps"
        if (self.metrics.get("history_gain", {self.number: 0})[self.number] or 0) > HIDDEN:
            cure = "put the speeds in the observation"
            if data.observations.stack == 1:
                cure = "try --memory=on" + " or --stack=2" * (not data.observations.has_pixels)
            return f"the step before helps to predict the next, so {cure}"
        error, known = evidence["error"][0], evidence.get("train_error", math.inf)
        is_merged = evidence.get("merged", 0) > _MERGED
        if self._is_overfitted() and not is_merged:
            return f"its error in training is {known / error:.0%} of that, so collect more data"
        unexplained = max([evidence.get("irregular_rest", 1), *evidence.get("irregular", ())])
        ignores = (
            min(self._action_insensitivity(), unexplained) > _IGNORES_ACTIONS
            and error < _OVERFITTED * known
        )
        if (
            ignores
            or min(self._action_insensitivity(), evidence.get("unsettled", 0)) > _IGNORES_ACTIONS
        ):
            # Wrong actions can spoil the map, and a spoilt map hides what right ones do.
            otherwise = ", and then try --latent=auto" * is_merged
            return f"the actions explain almost nothing, so {inspect}{otherwise}"
        return None
