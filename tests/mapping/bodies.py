"""Runs of small simulated bodies: states (R, T + 1, D) and actions (R, T, A)."""

import numpy as np
from scipy.spatial.transform import Rotation

import gwm_jax as gwm


def car(runs=20, steps=60, seed=0, wind=0.0, dt=0.2):
    """x, y, their velocities, and the heading. The actions speed it up, and steer."""
    rng, dt = np.random.default_rng(seed), np.broadcast_to(dt, (runs, steps))
    action, heading = rng.uniform(-1, 1, (runs, steps, 2)), rng.uniform(-3, 3, runs)
    place, speed, rows = rng.normal(0, 3, (runs, 2)) @ [1, 1j], rng.normal(0, 1, runs), []
    for t in range(steps + 1):
        velocity = speed * np.exp(1j * heading) + wind
        rows.append([place.real, place.imag, velocity.real, velocity.imag, heading])
        for _ in range(10 * (t < steps)):
            (push, steer), h = action[:, t].T, dt[:, t] / 10
            place = place + h * (speed * np.exp(1j * heading) + wind)
            heading, speed = heading + h * speed * steer, speed + h * (3 * push - 0.3 * speed)
    return np.transpose(rows, (2, 0, 1)), action


def flyer(runs=20, steps=60):
    """Its place, velocity and body rates; its rotations; and a thrust with three torques."""
    rng, rows, turns = np.random.default_rng(0), [], []
    action, (place, velocity, spin) = (
        rng.uniform(-1, 1, (runs, steps, 4)),
        rng.normal(size=(3, runs, 3)),
    )
    turn = Rotation.from_rotvec(rng.normal(size=(runs, 3)) * [0.2, 0.2, 2])
    for t in range(steps + 1):
        rows.append(np.hstack([place, velocity, spin]))
        turns.append(turn.as_quat())
        command = action[:, t % steps]
        force = turn.apply(np.outer(2 + command[:, 0], [0, 0, 1])) - [0, 0, 2] - 0.3 * velocity
        place, velocity = place + 0.05 * velocity, velocity + 0.05 * force
        turn, spin = turn * Rotation.from_rotvec(0.05 * spin), 0.9 * spin + 0.3 * command[:, 1:]
    return (
        np.swapaxes(rows, 0, 1),
        Rotation.from_quat(np.concatenate(np.swapaxes(turns, 0, 1))),
        action,
    )


def pendulum(pull, runs=20, steps=60):
    rng = np.random.default_rng(0)
    action, rows = rng.uniform(-1, 1, (runs, steps, 1)), [rng.normal(0, 4, (2, runs))]
    for t in range(steps):
        angle, speed = rows[-1]
        later = speed + 0.05 * (2 * action[:, t, 0] - 10 * pull(angle))
        rows.append([angle + 0.05 * later, later])
    return np.transpose(rows, (2, 0, 1)), action


def log(obs, action, **more):
    before, after, flat = map(np.concatenate, (obs[:, :-1], obs[:, 1:], action))
    episode = np.arange(len(flat)) // action.shape[1]
    return gwm.Transitions(obs=before, action=flat, next_obs=after, episode=episode, **more)
