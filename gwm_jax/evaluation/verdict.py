"""Whether a model works, from evidence that needs no true state. docs/evaluation.md explains it.

`python -m experiments.calibration` compares it with the true state.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from gwm_jax.evaluation import foresight
from gwm_jax.evaluation.rollouts import IGNORES_ACTIONS
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.mapping.hidden_speed import HIDDEN
from gwm_jax.training.checkpoints import json_numbers

# Bars on the model's error, over that of a trivial prediction.
_NO_BETTER = 0.9
TOO_WRONG = 0.6  # at the end of a rollout
_OVERFITTED = 2.0  # held-out error over training error
# A few held-out moves may all be blocked, so no change counts as at least so wrong.
_BLOCKED = 0.5  # steps' lengths
# Bars on the latent's geometry; see `structure.measure`.
_IRREGULAR_TURN = 0.5
_IRREGULAR_REST = 0.7
_SHIFTED = 0.7
_FEW_STEPS = 1000  # of training


class Examiner(Protocol):
    """What the verdict asks of a method. `Method` describes each."""

    def evidence(self, trained: Trained, seed: int) -> Metrics: ...

    def defects(self, metrics: Metrics, seed: int) -> Iterable[str]: ...

    def remedy(self, metrics: Metrics, seed: int, usual: str | None) -> str | None: ...


def measure(trained: Trained, metrics: Metrics, method: Examiner, steps: int | None) -> Metrics:
    """Each seed's "verdict", its "reasons" and the "evidence", given its other `metrics`."""
    each = [method.evidence(trained, number) for number in range(len(trained.models))]
    whole = {"horizons", "winding", "lost_columns"}
    stored = [{k: v if k in whole else json_numbers(v) for k, v in own.items()} for own in each]
    cases = (
        _Case(trained, metrics | {"evidence": each}, method, steps, *own) for own in enumerate(each)
    )
    verdicts, reasons = zip(*(case.decide() for case in cases), strict=True)
    return {"verdict": list(verdicts), "reasons": list(reasons), "evidence": stored}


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
            return "failed", self._advised([defect])
        defects = [*self._errors(), *self._flaws(), *self.method.defects(self.metrics, self.number)]
        return ("weak", self._advised(defects)) if defects else ("good", [])

    def _share(self, at: int) -> float:
        """The model's error over that of no change, at one of the horizons."""
        return self.evidence["error"][at] / max(self.evidence["no_change"][at], _BLOCKED)

    def _action_insensitivity(self) -> float:
        """The model's error over that with shuffled actions.

        It is 0 if the actions are all one, or surely count: a weak motor moves a fast body little.
        """
        if self.evidence.get("action_effect", 0) > foresight.SURE:
            return 0.0
        actions = self.trained.data.action
        error, shuffled = self.evidence["error"][0], self.evidence["shuffled"]
        return error / shuffled if shuffled and (actions != actions[0]).any() else 0.0

    def _errors(self) -> Iterator[str]:
        """The defects of its predictions."""
        if foresight.has_lost(self.evidence):
            yield foresight.in_words(self.evidence)
        if wrong := [at for at, bar in ((-1, TOO_WRONG), (0, _NO_BETTER)) if self._share(at) > bar]:
            steps, share = self.evidence["horizons"][wrong[0]], self._share(wrong[0])
            ahead = "one step" if steps == 1 else f"{steps} steps"
            yield f"Its error after {ahead} is {share:.0%} of that of “no change”"
        elif (share := self._action_insensitivity()) > IGNORES_ACTIONS:
            yield f"Its error is {share:.0%} of what it is with shuffled actions"

    def _flaws(self) -> Iterator[str]:
        """The defects of its latent's geometry."""
        circles = (self.evidence.get(name, ()) for name in ("winding", "irregular"))
        for number, (winding, irregular) in enumerate(zip(*circles, strict=True)):
            if winding > 1:
                yield f"Circle {number} is wound so that its smallest turn passes {winding} states"
            elif irregular > _IRREGULAR_TURN:
                yield f"The action and speeds leave {irregular:.0%} of circle {number}'s turns open"
        if (irregular := self.evidence.get("irregular_rotation", 0)) > _IRREGULAR_TURN:
            yield f"The action and speeds leave {irregular:.0%} of its rotations open"
        if (irregular := self.evidence.get("irregular_rest", 0)) > _IRREGULAR_REST:
            yield f"An action is not one step everywhere: {irregular:.0%} of the movement varies"

    def _advised(self, defects: list[str]) -> list[str]:
        remedy = self.method.remedy(self.metrics, self.number, self._usual_remedy())
        return [f"{defect}; {remedy}." if remedy else f"{defect}." for defect in defects]

    def _usual_remedy(self) -> str | None:
        """The likeliest cure, by the signs that tell the causes apart."""
        data, evidence, steps = self.trained.data, self.evidence, self.steps
        inspect = "check with gwm inspect that each action stands in the row of its step"
        if evidence.get("shifted", 1) < _SHIFTED:
            return f"a neighbouring row's action explains the steps better, so {inspect}"
        if steps is not None and steps < _FEW_STEPS:
            return f"train for more than {steps} steps"
        if (self.metrics.get("history_gain", {self.number: 0})[self.number] or 0) > HIDDEN:
            cure = "try --stack=2" if data.observations.stack == 1 else "record the speeds too"
            cure = cure if self.metrics.get("memory_was_tried", True) else "try --memory=auto"
            return f"the step before helps to predict the next, so {cure}"
        error, known = evidence["error"][0], evidence.get("train_error", math.inf)
        if error > _OVERFITTED * known and not data.states_recur:
            return f"its error in training is {known / error:.0%} of that, so collect more data"
        unexplained = max([evidence.get("irregular_rest", 1), *evidence.get("irregular", ())])
        ignores = (
            min(self._action_insensitivity(), unexplained) > IGNORES_ACTIONS
            and error < _OVERFITTED * known
        )
        if (
            ignores
            or min(self._action_insensitivity(), evidence.get("unsettled", 0)) > IGNORES_ACTIONS
        ):
            return f"the actions explain almost nothing, so {inspect}"
        return None
