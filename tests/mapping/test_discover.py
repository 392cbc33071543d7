import json

import numpy as np
import pytest

import gwm_jax as gwm
from experiments import lattices

BOTH_WAYS = [[1, 0], [-1, 0], [0, 1], [0, -1]]


def circles(found):
    return [(pytest.approx(c["period"], rel=0.02), c["actions"]) for c in found["circles"]]


# In the last three, the search also finds copies of a circle that drift along another axis.
@pytest.mark.parametrize("seed", [*range(1000, 1006), 65, 5001, 5057])
def test_generated_worlds(seed):
    world = lattices.generate(seed)
    found = gwm.discover(world.data)
    assert lattices.is_right(world, found)
    assert not lattices.is_right(world._replace(periods=[n + 1 for n in world.periods]), found)


def test_the_command_prints_json_alone(lattice, tmp_path, gwm_command):
    arrays = lattice([7, 5], [[1, 0], [0, 1], [1, 1]])
    np.savez(tmp_path / "walk.npz", **arrays | {"action": arrays["action"] + 1})
    found = json.loads(gwm_command("discover", f"--data={tmp_path}/walk.npz", "--json").stdout)
    assert (found["verdict"], found["latent"]) == ("found", "S1xS1")
    assert circles(found) == [(7, [1, 3]), (5, [2, 3])]


def test_walls_and_no_cycle_are_no_circle(lattice):
    found = gwm.discover(gwm.Transitions(**lattice([6, 8], BOTH_WAYS, walls=[0, 1])))
    assert (found["verdict"], found["latent"], found["circles"]) == ("no_circle", "R2", [])


@pytest.mark.parametrize("sizes", [[24], [9, 5]])
def test_a_cut_ring_has_no_period(lattice, sizes):
    arrays = lattice(sizes)
    is_kept = (arrays["obs"][:, 0] == 0) | (arrays["action"] != 0)
    found = gwm.discover(gwm.Transitions(**{name: a[is_kept] for name, a in arrays.items()}))
    assert found["verdict"] == "cannot_tell"
    assert circles(found) == [(5, [1])] * (len(sizes) - 1)


def test_noise_has_no_structure():
    obs = np.random.default_rng(0).normal(size=(2, 500, 6))
    found = gwm.discover(gwm.Transitions(obs=obs[0], next_obs=obs[1], action=np.arange(500) % 3))
    assert (found["verdict"], found["circles"]) == ("cannot_tell", [])


def test_a_pushed_oscillator_is_no_body():
    found = gwm.discover(gwm.World("MountainCar-v0", transitions=8000, seed=2).collect())
    assert (found["verdict"], found["circles"]) == ("cannot_tell", [])
    assert any("oscillator" in each["doubt"] for each in found["maps"])


def test_minigrid_has_a_heading_and_a_plane():
    found = gwm.discover(gwm.World("minigrid").collect())
    assert (found["verdict"], found["latent"], circles(found)) == ("found", "SE2", [(4, [1])])


def test_steering_turns_a_circle_in_proportion():
    found = gwm.discover(gwm.World("vehicle", transitions=8000).collect())
    period = pytest.approx(2 * np.pi / 0.6, rel=0.01)
    assert (found["latent"], circles(found)) == ("SE2", [(period, [1])])


def test_a_pendulums_circle_has_no_period():
    found = gwm.discover(gwm.World("Pendulum-v1", transitions=4000).collect())
    assert [circle["period"] for circle in found["circles"]] == [None]
    assert found["latent"] == "S1xR1"
