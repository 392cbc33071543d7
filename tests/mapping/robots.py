"""Small simulated logs that are as hard as real ones: one long run, and odometry that drifts."""

import numpy as np

import gwm_jax as gwm


def chain(obs, action, **more):
    return gwm.Transitions(obs=obs[:-1], next_obs=obs[1:], action=action, **more)


def patrol(steps=700, beams=60, field=180, plan=2):
    """Scans (T + 1, B) with infinity past 6 m, odometry's (dx, dy, dθ), and the true poses.

    The robot looks ahead, and steers for open space. Its odometry turns 4% too far, and pulls left.
    """
    rng, count = np.random.default_rng(0), beams * 360 // field
    seen = np.arange(beams) - beams // 2
    with gwm.World("lidar", plan=plan, beams=count, noise=0.005, slip=0).make() as env:
        (scan, info), scans, poses, way = env.reset(seed=0), [], [], 0.0
        for _ in range(steps + 1):
            scans.append(scan[seen])
            poses.append(info["state"])
            is_clear = scan[np.arange(-count // 10, count // 10)].min() > 0.6
            way = rng.normal(0, 0.8) if is_clear else (np.sign(way) or 1) * 2
            scan, *_, info = env.step(np.array([1.0 * is_clear, way]))
    scans, poses, group = np.array(scans), np.array(poses), gwm.groups.SE2()
    moves = np.array(group.compose(group.inverse(poses[:-1]), poses[1:]), float)
    moves[:, 2] = 1.04 * moves[:, 2] + 0.03 * moves[:, 0]
    return np.where(scans < 6, scans, np.inf), moves + rng.normal(0, 0.01, moves.shape), poses


def among_beacons(steps=2500):
    """Noisy ranges to four beacons, which show no heading; two wheels' speeds; and the places."""
    rng, beacons = np.random.default_rng(0), np.array([0, 4, 4j, 4 + 4j]) - 2 - 2j
    places, heading, wheels, turn = [0j], 0.0, [], 0.0
    for _ in range(steps):
        to_middle = np.angle(-places[-1] * np.exp(-1j * heading))
        turn = 0.9 * turn + rng.normal(0, 0.04) + 0.02 * to_middle * (abs(places[-1]) > 1)
        speed = 0.04 + 0.01 * rng.normal()
        wheels.append([speed + 0.15 * turn, speed - 0.15 * turn])
        places.append(places[-1] + speed * np.exp(1j * (heading + turn / 2)))
        heading += turn
    places = np.array(places)
    ranges = np.abs(places[:, None] - beacons) + rng.normal(0, 0.1, (steps + 1, 4))
    return ranges, wheels + rng.normal(0, 0.001, (steps, 2)), places


def tuned_cells(steps=3000):
    """Spike counts of cells that each prefer a direction, and that direction."""
    rng = np.random.default_rng(0)
    angle = np.cumsum(rng.normal(0, 0.25, steps + 1))
    rates = 4 * np.exp(3 * (np.cos(angle[:, None] - np.linspace(0, 6, 14)) - 1))
    return rng.poisson(rates).astype(np.float32), angle


def apart(found, true):
    """The root mean square distance between complex places, after the best rigid motion."""
    found, true = found - found.mean(), true - true.mean()
    turned = found * np.exp(1j * np.angle(np.vdot(found, true)))
    return np.sqrt(np.mean(np.abs(turned - true) ** 2))


def places(poses):
    return np.asarray(poses)[:, :2] @ [1, 1j]


def dead_reckoning(moves):
    heading = np.append(0, np.cumsum(moves[:, 2]))
    return np.append(0, np.cumsum(places(moves) * np.exp(1j * heading[:-1])))
