"""stable-worldmodel's own LeWM (arXiv 2603.19312) and CEM, at the published sizes, in PyTorch.

The package has the parts and no trainer. This one departs from the paper where a CPU needs it:
17 tokens a frame for 257, a batch of 32 for 128, and a constant learning rate of 2e-4 for 5e-5.
"""

import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import stable_worldmodel as swm
import torch
import transformers
from stable_worldmodel.wm import lewm
from stable_worldmodel.wm.lewm import module

import gwm_jax as gwm

SKIP, HORIZON = 5, 5  # actions to a predicted step, and such steps to a plan
_WIDTH, _HISTORY, _PATCH, _HIDDEN = 192, 3, 16, 2048
_BATCH, _RATE, _WARMUP, _DECAY, _REGULARISER = 32, 2e-4, 30, 1e-3, 0.09
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # ImageNet's


def network(log: gwm.Transitions) -> torch.nn.Module:
    tiny = {"hidden_size": _WIDTH, "num_attention_heads": 3, "intermediate_size": 4 * _WIDTH}
    vit = transformers.ViTConfig(image_size=log.frames.shape[1], patch_size=_PATCH, **tiny)
    sizes = {"depth": 6, "heads": 16, "mlp_dim": _HIDDEN, "dropout": 0.1}
    head = functools.partial(module.MLP, _WIDTH, _HIDDEN, norm_fn=torch.nn.BatchNorm1d)
    return lewm.LeWM(
        transformers.ViTModel(vit, add_pooling_layer=False),
        module.Predictor(num_frames=_HISTORY, input_dim=_WIDTH, hidden_dim=_WIDTH, **sizes),
        module.Embedder(SKIP * log.action.shape[1], emb_dim=_WIDTH),
        head(),
        head(),
    )


def _normalised(pixels: torch.Tensor) -> torch.Tensor:
    mean, deviation = (torch.tensor(x).float()[:, None, None] for x in (_MEAN, _DEVIATION))
    return (pixels.float() / 255 - mean) / deviation


class _ActionScale:
    def __init__(self, log: gwm.Transitions) -> None:
        self.mean, self.deviation = log.action.mean(axis=0), log.action.std(axis=0)

    def transform(self, action: np.ndarray) -> np.ndarray:
        return (action - self.mean) / self.deviation

    def inverse_transform(self, action: np.ndarray) -> np.ndarray:
        return action * self.deviation + self.mean


def train(log: gwm.Transitions, marks: Sequence[float]) -> Iterator[tuple[int, torch.nn.Module]]:
    """The updates made and the network, at each of these seconds of CPU time."""
    torch.manual_seed(0)
    model, spread, rng = network(log), swm.wm.SIGReg(), np.random.default_rng(0)
    optimizer = torch.optim.AdamW(model.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 1 / _WARMUP, total_iters=_WARMUP)
    span, actions, episode = SKIP * _HISTORY, _ActionScale(log).transform(log.action), log.episode
    starts = np.flatnonzero(episode[span:] == episode[:-span])  # type: ignore[index]
    begun, updates = time.process_time(), 0
    for mark in marks:
        while time.process_time() - begun < mark:
            rows = rng.choice(starts, _BATCH)[:, None] + np.arange(span + 1)
            frames = torch.from_numpy(log.frames[log.obs_index[rows[:, ::SKIP]]]).movedim(-1, 2)
            taken = torch.from_numpy(actions[rows[:, :-1]]).reshape(_BATCH, _HISTORY, -1)
            encoded = model.encode({"pixels": _normalised(frames), "action": taken})
            z = encoded["emb"]
            error = model.predict(z[:, :-1], encoded["act_emb"]) - z[:, 1:]
            optimizer.zero_grad()
            (error.square().mean() + _REGULARISER * spread(z.swapaxes(0, 1))).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            warmup.step()
            updates += 1
        yield updates, model


def embedded(model: Any, frames: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        pixels = _normalised(torch.from_numpy(frames).movedim(-1, 1)[:, None])
        return model.eval().encode({"pixels": pixels})["emb"][:, 0].numpy()


class _Adding(torch.nn.Module):
    def forward(self, place: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
        return place + step


def _fitted(x: np.ndarray, y: np.ndarray) -> torch.nn.Linear:
    weights = torch.tensor(np.linalg.lstsq(np.column_stack([x, np.ones(len(x))]), y)[0])
    layer = torch.nn.Linear(x.shape[1], y.shape[1])
    layer.load_state_dict({"weight": weights[:-1].T, "bias": weights[-1]})
    return layer


def supervised(model: Any, log: gwm.Transitions, rows: np.ndarray) -> torch.nn.Module:
    """Its encoder, read as a true position, to which actions add. It knows of no wall."""
    place, after = (np.asarray(log.state)[at[rows]] for at in (log.obs_index, log.next_index))
    probe = _fitted(embedded(model, log.frames[log.obs_index[rows]]), place)
    step = _fitted(_ActionScale(log).transform(log.action[rows]), after - place)
    steps = torch.nn.Linear(SKIP * step.in_features, step.out_features)
    steps.load_state_dict({"weight": step.weight.tile(SKIP), "bias": SKIP * step.bias})
    return lewm.LeWM(model.encoder, _Adding(), steps, torch.nn.Sequential(model.projector, probe))


def policy(model: torch.nn.Module, log: gwm.Transitions, **search: int) -> Any:
    """The package's planner, which plays each plan to its end. `search` is for its `CEMSolver`."""
    return swm.policy.WorldModelPolicy(
        swm.solver.CEMSolver(model.eval(), **search),
        swm.policy.PlanConfig(HORIZON, HORIZON, action_block=SKIP),
        {"action": _ActionScale(log)},
        dict.fromkeys(("pixels", "goal"), _normalised),
    )
