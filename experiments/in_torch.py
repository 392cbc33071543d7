"""The default models in plain PyTorch, as a careful user would write them, to time against."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode


def _linear(layer: Mapping[str, Any]) -> nn.Linear:
    result = nn.Linear(*layer["kernel"].shape, bias="bias" in layer)
    weights = {name.replace("kernel", "weight"): value.T for name, value in layer.items()}
    result.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return result


def _mlp(layers: Mapping[str, Any], activation: nn.Module, ends_linear: bool) -> nn.Sequential:
    parts = [part for name in sorted(layers) for part in (_linear(layers[name]), activation)]
    return nn.Sequential(*parts[: -1 if ends_linear else None])


class _Strips(nn.Module):
    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.gelu = nn.GELU("tanh")
        self.strip, self.pair = _linear(params["Dense_0"]), _linear(params["Dense_1"])
        self.mlp = _mlp(params["MLP_0"], self.gelu, False)

    def forward(self, x: Tensor) -> Tensor:
        count = len(x)
        x = self.gelu(self.strip(x.reshape(-1, self.strip.in_features)))
        x = self.gelu(self.pair(x.reshape(-1, self.pair.in_features)))
        return self.mlp(x.reshape(count, -1))


class GroupModel(nn.Module):
    """The group model on S1 × R². `forward` is the main phase's loss once its ramps have ended."""

    def __init__(self, config: Mapping[str, Any], variables: Mapping[str, Any]) -> None:
        super().__init__()
        params, constants = variables["params"], variables["constants"]
        extent = {f"{name}_unit": value for name, value in constants["extent"].items()}
        self.config = config
        self.encoder = (
            _Strips(params["encoder"])
            if config["encoder"] == "strips"
            else _mlp(params["encoder"]["MLP_0"], nn.Tanh(), False)
        )
        self.to_raw = _linear(params["to_raw"])
        self.delta = _mlp(params["step"]["MLP_0"], nn.Tanh(), True)
        self.constant = nn.Parameter(torch.tensor(params["step"]["constant"]))
        fixed = constants["rescale_obs"] | constants["limits"] | {"start": params["gains"]}
        for name, value in (fixed | extent).items():
            self.register_buffer(name, torch.tensor(value))
        self.penalised = 1 - self.moves * (1 - self.rests)

    def forward(self, obs: Tensor, action: Tensor, *anchor: Tensor) -> Tensor:
        """For runs of frames (L + 1, R, ...) and actions (L, R).

        An exact map adds its weight, each frame's point (L + 1, R, 4), and which moves went on.
        """
        config, weights = self.config, self.config["losses"]
        raw = self.to_raw(self.encoder((obs.flatten(0, 1) - self.centre) * self.gain))
        raw = raw * self.raw_unit
        z = torch.cat([functional.normalize(raw[:, :2]), raw[:, 2:]], 1).view(*obs.shape[:2], -1)
        before, after, taken = z[:-1].flatten(0, 1), z[1:].flatten(0, 1), action.flatten()
        predicted, step = self._predict(before, taken, anchor[2].view(-1, 1) if anchor else None)
        total = weights["infonce"] * self._infonce(predicted, after, config["temperature"], taken)
        if anchor:
            total = total + anchor[0] * (z - anchor[1]).square().sum(2).mean()
        moved = torch.linalg.vector_norm(after - before, dim=1)
        total = total + weights["volume"] * torch.relu(moved - config["volume_radius"]).mean()
        if "transition" in weights:
            error = torch.linalg.vector_norm(predicted - after, dim=1)
            error = error.square() if config["distance"] == "squared" else error
            total = total + weights["transition"] * error.mean()
        if "disentanglement" in weights:
            penalty = (step.abs() * self.penalised[taken]).sum(1).mean()
            total = total + weights["disentanglement"] * penalty
        if "rollout" in weights:
            starts = len(z) - config["horizon"]
            end = z[:starts].flatten(0, 1)
            for k in range(config["horizon"]):
                end = self._predict(end, action[k : k + starts].flatten())[0]
            true = z[config["horizon"] :].flatten(0, 1)
            total = total + weights["rollout"] * self._infonce(
                end, true, config["rollout_temperature"]
            )
        return total

    def _predict(
        self, z: Tensor, action: Tensor, goes: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        one_hot = functional.one_hot(action, len(self.start)).float()
        heads = self.delta(torch.cat([z / self.features_unit, one_hot], 1))
        heads = heads.view(len(z), *self.start.shape)
        step = heads[torch.arange(len(z)), action] + self.constant[action]
        step = (step * self.learns + self.start[action]) * self.moves[action]
        step = step if goes is None else step * goes
        cos, sin, x, y = step[:, :1].cos(), step[:, :1].sin(), z[:, :1], z[:, 1:2]
        return torch.cat([x * cos - y * sin, x * sin + y * cos, z[:, 2:] + step[:, 1:]], 1), step

    def _infonce(
        self, predicted: Tensor, target: Tensor, temperature: float, action: Tensor | None = None
    ) -> Tensor:
        if self.config["distance"] == "squared":
            logits = (predicted[:, None] - target).square().sum(2) / -temperature
        else:
            logits = torch.cdist(predicted, target) / -temperature
        if action is not None:
            logits = logits.masked_fill(action[:, None] != action, -math.inf)
        labels = torch.arange(len(logits))
        loss = functional.cross_entropy(logits, labels)
        if self.config["symmetric"]:
            loss = (loss + functional.cross_entropy(logits.T, labels)) / 2
        return loss


class SlotModel(nn.Module):
    """HOWM's second stage, on slots that are already extracted."""

    def __init__(self, config: Mapping[str, Any], variables: Mapping[str, Any]) -> None:
        super().__init__()
        params, relu = variables["params"], nn.ReLU()
        step, node = params["step"], params["step"]["Block_0"]
        self.weights, self.per_object = config["losses"], config["actions_per_object"]
        self.to_raw = _linear(params["to_raw"])
        self.classify = _mlp(params["binder"]["classify"], relu, True)
        self.receiver, self.sender, self.message = (_linear(step[f"Dense_{n}"]) for n in range(3))
        self.edge = nn.Sequential(relu, _linear(step["_Hidden_0"]["Dense_0"]), relu)
        layers = node["Dense_1"], node["_Hidden_0"]["Dense_0"], node["Dense_0"]
        self.node = _mlp(dict(zip("abc", layers, strict=True)), relu, True)
        self.walls, self.others = (
            _mlp(params["collisions"][f"MLP_{n}"], nn.LeakyReLU(0.1), True) for n in range(2)
        )

    def forward(self, slots: Tensor, presence: Tensor, action: Tensor) -> Tensor:
        """For slots (3, B, S, F) before, after and of a negative, their presence, and (1, B)."""
        z, log_identity = self.to_raw(slots), self.classify(slots[0]).log_softmax(-1)
        with torch.no_grad():
            identity = torch.cat([log_identity[None].exp(), self.classify(slots[1:]).softmax(-1)])
            binding = identity * presence[..., None]
        count, slot_count, library = binding.shape[1:]
        one_hot = functional.one_hot(action[0], library * self.per_object).float()
        routed = binding[0] @ one_hot.view(count, library, -1)
        node = torch.cat([z[0], routed], -1)
        edges = self.edge(self.receiver(node)[:, :, None] + self.sender(z[0])[:, None])
        heard = binding[0].sum(-1)[:, None] * (1 - torch.eye(slot_count))
        message = self.message((heard[..., None] * edges).sum(2))
        step = self.node(torch.cat([node, message], -1))
        change = (slots[0][:, :, None] - slots[1][:, None]).square().sum(-1).amin(-1)
        is_blocked = (change.sum(1) <= 0.05 * change.sum(1).quantile(0.9)).float()
        predicted = binding[0].mT @ (z[0] + step * (1 - is_blocked)[:, None, None])
        before, after, negative = binding.mT @ z
        transition = 2 * (predicted - after).square().sum((1, 2))
        hinge = torch.relu(1 - 2 * (before - negative).square().sum((1, 2)))
        named = log_identity[torch.arange(count), :, action[0] // self.per_object]
        bound = -(change / (change.sum(1, keepdim=True) + 1e-3) * named).sum(1)
        terms = {"transition": transition, "hinge": hinge, "binding": bound}
        logit = self._collides(z[0], step.detach(), routed.sum(-1), binding[0].sum(-1))
        collisions = functional.binary_cross_entropy_with_logits(
            logit, is_blocked, 1 + 3 * is_blocked
        )
        return collisions + sum(self.weights[name] * term.mean() for name, term in terms.items())

    def _collides(self, z: Tensor, step: Tensor, acted: Tensor, weight: Tensor) -> Tensor:
        start, end = acted[:, None] @ z, acted[:, None] @ (z + step)
        apart = z - end
        others = self.others(torch.cat([apart, (apart.square().sum(-1, True) + 0.01).log()], -1))
        others = others[..., 0] + ((weight - acted).clip(0, 1) ** 4 + 1e-12).log()
        walls = self.walls(torch.cat([start, end], -1))[:, 0, 0]
        return walls + others.logsumexp(1) * (weight.sum(1) >= 1.5) - 5


def matrix_flops(model: nn.Module, batch: tuple[np.ndarray, ...]) -> int:
    """The arithmetic in the matrix products of one loss and its gradient."""
    with FlopCounterMode(display=False) as counter:
        model(*map(torch.from_numpy, batch)).backward()
    return counter.get_total_flops()


def train_step(model: nn.Module, config: Mapping[str, Any], is_compiled: bool) -> Any:
    """A function that makes one update from a batch, and returns the loss before it."""
    loss_of = torch.compile(model) if is_compiled else model
    optimizer = torch.optim.AdamW(
        model.parameters(), config["learning_rate"], weight_decay=config["weight_decay"], fused=True
    )

    def step(*batch: np.ndarray) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(*map(torch.from_numpy, batch))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), config["clip"], foreach=True)
        optimizer.step()
        return loss.detach()

    return step
