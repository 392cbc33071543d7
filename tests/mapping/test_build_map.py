import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gwm_jax as gwm
from gwm_jax.mapping import keyframes
from gwm_jax.metrics import angle_error, r_squared
from tests.mapping import robots


def test_a_sensor_that_shows_no_heading_still_gives_a_body_in_metres():
    ranges, wheels, true = robots.among_beacons()
    found = gwm.build_map(robots.chain(ranges, wheels / 0.1, dt=np.full(len(wheels), 0.1)))
    assert (str(found.group), found.verdict) == ("SE2", "found")
    # Nothing says which wheel is the right one, so the map may be mirrored.
    place = robots.places(found.poses)
    assert min(robots.apart(each, true[:-1]) for each in (place, place.conj())) < 0.05


def test_tuned_cells_give_a_circle_with_no_actions_and_none_when_shuffled(tmp_path):
    counts, angle = robots.tuned_cells()

    def mapped(rows):
        np.savetxt(
            tmp_path / "cells.csv", rows, "%d", ",", header=",".join("abcdefghijklmn"), comments=""
        )
        assume = {"action": "leads_on", "checks": "off"}
        return gwm.build_map(
            gwm.load_data(tmp_path / "cells.csv", columns={"action": ""}, assume=assume)
        )

    found = mapped(counts)
    assert (str(found.group), found.verdict) == ("S1", "found")
    assert angle_error(found.poses[:, 0], angle[:-1]) < 13
    assert mapped(np.random.default_rng(0).permutation(counts)).verdict == "cannot_tell"


def turntable(steps):
    """An object that looks much the same from behind, in steps of 6°."""
    rng, angle = np.random.default_rng(0), np.radians(6 * np.arange(steps))[:, None]
    views = sum(size * np.cos(n * angle + rng.uniform(0, 7, 80)) for n, size in ((1, 0.3), (2, 1)))
    return robots.chain(views, np.zeros(steps - 1, int)), angle[:-1, 0]


def test_a_cycle_that_is_walked_once_is_closed_and_an_arc_is_not():
    log, angle = turntable(60)
    found = gwm.build_map(log, latent="S1(360)")
    assert angle_error(np.radians(found.poses[:, 0]), angle) < 0.1
    assert gwm.discover(log)["circles"][0]["period"] == 60
    assert gwm.discover(turntable(45)[0])["verdict"] != "found"


def test_a_gimbal_has_rotations_with_another_gain_on_each_axis():
    log = gwm.World("gimbal", transitions=6000).collect()
    found = gwm.build_map(log.replace(action=log.action[:, ::-1] * [1, 3, -0.5]))
    assert (str(found.group), found.verdict) == ("SO3", "found")
    # The angle between two poses is the same in any frame.
    ours, true = (Rotation.from_matrix(x.reshape(-1, 3, 3)) for x in (found.poses, log.state))
    ours, true = ((x[:3000].inv() * x[3000:]).magnitude() for x in (ours, true))
    assert np.degrees(np.median(np.abs(ours - true))) < 3


@pytest.mark.slow
def test_a_drone_has_poses_in_space():
    found = gwm.discover(gwm.World("drone", transitions=10_000).collect())
    assert (found["latent"], found["verdict"], found["free_dimensions"]) == ("SE3", "found", 3)


def test_a_polygon_that_flips_is_no_torus():
    found = gwm.discover(gwm.World("polygon").collect())
    scores = {each["latent"]: each["score"] for each in found["maps"]}
    assert (found["latent"], found["verdict"]) == ("D8", "found")
    assert scores["D8"] == 1 > 2 * scores["S1xS1"]


@dataclasses.dataclass(frozen=True)
class Stretches(gwm.groups.LatentGroup):
    """A user's own affine group, as (log scale, shift), with no `log`."""

    size = 2

    def identity(self):
        return jnp.zeros(2)

    def compose(self, a, b):
        return a + b.at[..., 1].multiply(jnp.exp(a[..., 0]))

    def inverse(self, a):
        return -a.at[..., 1].multiply(jnp.exp(-a[..., 0]))

    def sample(self, key, shape=()):
        return jax.random.normal(key, (*shape, 2))

    def from_raw(self, raw, projection=1.0):
        return raw

    def exp(self, step):
        return step.at[..., 1].multiply(jnp.exp(step[..., 0] / 2))


def test_a_users_group_gets_a_map():
    log = gwm.World("viewport", transitions=5000).collect()
    found = gwm.build_map(log, Stretches())
    assert found.group == Stretches() and found.score > 0.98
    features = np.column_stack([np.exp(found.poses[:, 0]), found.poses[:, 1]])
    assert r_squared(features, log.state[:, :2]) > 0.98


def wandering(corners, steps=3000):
    """A run in each of some squares of side 10, seen through a curved sensor."""
    rng, runs = np.random.default_rng(0), []
    for corner in corners:
        free = np.cumsum(rng.uniform(-1, 1, (steps + 1, 2)), axis=0)
        runs.append(corner + np.abs(free % 20 - 10))
    obs = np.array(runs) + np.sin(np.array(runs)[..., ::-1] / 3)
    arrays = {"obs": obs[:, :-1], "next_obs": obs[:, 1:], "action": np.diff(runs, axis=1)}
    arrays["state"] = np.array(runs)[:, :-1]
    return gwm.Transitions(**{name: np.concatenate(x) for name, x in arrays.items()})


def test_ground_that_is_first_seen_late_in_a_long_log_is_mapped(monkeypatch):
    monkeypatch.setattr(keyframes, "MOST", 6000)
    log = wandering([(0, 0)] * 4 + [(7, 0)])
    found = gwm.build_map(log)
    missed = np.linalg.norm(found.poses - log.state - np.median(found.poses - log.state, 0), axis=1)
    assert str(found.group) == "R2"
    assert missed[log.state[:, 0] > 11].mean() < 0.5 and missed.mean() < 0.3


def test_a_matcher_of_ones_own_closes_the_loops_that_nearness_cannot():
    class ByTag(gwm.mapping.Matcher):
        def match(self, graph):
            order = np.argsort(graph.features[:, 0], stable=True)
            is_same = np.diff(graph.features[order, 0]) == 0
            return gwm.mapping.Matches(order[:-1][is_same], order[1:][is_same], is_exact=True)

    rng = np.random.default_rng(0)
    action = rng.choice([-1, 1], 600)
    cell = np.append(0, np.cumsum(action)) % 9
    log = robots.chain(np.column_stack([cell, rng.normal(size=(601, 30))]), action)
    found = gwm.build_map(log, matchers=[ByTag()])
    assert angle_error(found.poses[:, 0], cell[:-1] * 2 * np.pi / 9) < 0.01
    assert gwm.build_map(log).verdict == "cannot_tell"


def test_what_cannot_be_mapped_is_refused_with_the_cause():
    log = gwm.World("torus").collect()
    still = gwm.Transitions(obs=np.ones((9, 2)), next_obs=np.ones((9, 2)), action=np.arange(9) % 2)
    for arguments, options, cause in (
        ((log, "SO3"), {}, "no map in SO3"),
        ((log, "Q7"), {}, "unknown factor"),
        ((log,), {"matchers": [gwm.mapping.RangeScans()]}, "None of the matchers"),
        ((still,), {}, "hardly ever changes"),
        (("log.csv",), {}, "load_data"),
    ):
        with pytest.raises(gwm.InputError, match=cause):
            gwm.build_map(*arguments, **options)
    assert gwm.discover(still)["verdict"] == "cannot_tell"
