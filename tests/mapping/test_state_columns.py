"""Reading poses off a state vector, in each of the usual spellings."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gwm_jax as gwm
from gwm_jax.mapping.state import reader, spellings
from gwm_jax.mapping.state.columns import Columns
from gwm_jax.mapping.state.moves import Moves
from tests.mapping.bodies import car, flyer, pendulum


def read(obs, action, names=()):
    """From runs (R, T + 1, D) and (R, T, A)."""
    before, after, action = map(np.concatenate, (obs[:, :-1], obs[:, 1:], action))
    return reader.read(Moves(before, after, action, np.ones((len(action), 1))), names)


def wrapped(angle):
    return np.angle(np.exp(1j * angle))


@pytest.mark.parametrize(
    ("spell", "heading"),
    [
        (lambda a: [a], "4"),
        (lambda a: [wrapped(a)], "4"),
        (lambda a: [-np.degrees(a) % 360], "4*-deg"),
        (lambda a: [np.cos(a), np.sin(a)], "4,5"),
        (lambda a: [np.sin(a), np.cos(a)], "5,4"),
        (lambda a: [0 * a, 0 * a, np.sin(a / 2), np.cos(a / 2)], "7,6*2"),
        (lambda a: [np.cos(a / 2), 0 * a, 0 * a, np.sin(a / 2)], "4,7*2"),
    ],
)
def test_a_cars_heading(spell, heading):
    state, action = car()
    obs = np.dstack([state[..., :4], *spell(state[..., 4])])
    assert str(read(obs, action).columns) == f"position=0,1 heading={heading} vector=2,3"


@pytest.mark.parametrize(
    ("spell", "role"),
    [
        (lambda r: r.as_quat(canonical=True), "quaternion"),
        (lambda r: r.as_quat(scalar_first=True), "quaternion"),
        (lambda r: r.inv().as_quat(), "quaternion"),
        (lambda r: r.as_matrix().reshape(-1, 9), "matrix"),
        (lambda r: r.inv().as_matrix().reshape(-1, 9), "matrix"),
        (lambda r: r.as_euler("xyz"), "euler"),
        (lambda r: r.as_euler("xyz", degrees=True)[:, ::-1], "euler"),
    ],
)
def test_a_flyers_rotation(spell, role):
    state, turn, action = flyer()
    obs = np.dstack([state, spell(turn).reshape(*state.shape[:2], -1)])
    found = read(obs, action)
    part = found.columns.orientation
    assert (part.role, found.rates[part]) == (role, (6, 7, 8))
    assert str(found.columns).startswith("position=0,1,2") and "vector=3,4,5" in str(found.columns)
    matrix = spellings.rotation(part, np.concatenate(obs))
    assert (Rotation.from_matrix(matrix).inv() * turn).magnitude().max() < 1e-6


def test_an_unwrapped_angle_is_a_circle_and_a_slider_is_not():
    assert str(read(*pendulum(np.sin)).columns) == "angle=0"
    assert str(read(*pendulum(lambda x: x)).columns) == "line=0"


def servos(seed):
    """Three joints and their rates. Each takes up its commanded speed early in a step."""
    rng = np.random.default_rng(seed)
    action = rng.uniform(-1, 1, (20, 60, 3))
    rate = np.pad(action, ((0, 0), (1, 0), (0, 0)))
    steps = 0.05 * (rate + rng.normal(0, 0.1, rate.shape))
    return np.dstack([rng.normal(0, 1, (20, 1, 3)) + steps.cumsum(axis=1), rate]), action


@pytest.mark.parametrize("seed", range(4))
def test_servos_are_joints_with_rates_and_no_euler_angles(seed):
    found = read(*servos(seed))
    assert str(found.columns) == "line=0 line=1 line=2"
    assert list(found.rates.values()) == [(3,), (4,), (5,)]


def test_a_logged_action_does_not_take_a_velocity_from_its_position():
    rng = np.random.default_rng(0)
    push = rng.uniform(-1, 1, (20, 61))
    velocity = push.cumsum(axis=1)
    place = 0.1 * (velocity + rng.normal(0, 0.5, push.shape)).cumsum(axis=1)
    found = read(np.dstack([place, velocity, push]), push[:, 1:, None])
    assert (str(found.columns), list(found.rates.values())) == ("line=0", [(1,)])


def test_a_resting_thing_that_jitters_is_no_body():
    state, action = car()
    thing = 1e-12 * state[..., :2] + np.random.default_rng(0).normal(size=(20, 1, 2))
    assert read(np.dstack([thing, state[..., 4]]), action).columns.position is None


def test_a_flag_is_no_heading():
    rng = np.random.default_rng(0)
    is_down = np.broadcast_to(np.arange(61) >= 30, (20, 61))
    action = rng.uniform(-1, 1, (20, 61))
    step = action * np.exp(1j * is_down)  # the ground turns its push aside
    place = step.cumsum(axis=1) - step
    found = read(np.dstack([place.real, place.imag, is_down]), action[:, :-1, None])
    assert found.columns.orientation is None


def test_a_slider_on_a_short_wavy_track_is_no_circle():
    data = gwm.World("MountainCar-v0", transitions=3000).collect()
    moves = np.stack([data.obs, data.next_obs], 1), np.eye(3)[data.action][:, None]
    assert str(read(*moves).columns) == "line=0"


def test_copies_flags_and_sensors_are_no_poses():
    state, action = car()
    flag = (state[..., 2:3] > 0).astype(float)
    found = read(np.dstack([state, state[..., :2], flag, 1 - flag]), action)
    assert str(found.columns) == "copy=5,0 copy=6,1 position=0,1 heading=4 vector=2,3"
    sensors = gwm.World("vehicle", transitions=1000).collect()
    assert read(np.stack([sensors.obs, sensors.next_obs], 1), sensors.action[:, None]).share == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("place=0,1", "with the roles"),
        ("angle=0*1.2.3", "with the roles"),
        ("line=0 angle=0", "one role"),
        ("line=9", "0 to 4"),
        ("quaternion=0,1,2", "takes 4 columns"),
        ("position=0,1", "needs an orientation"),
        ("heading=0 heading=1", "one body"),
    ],
)
def test_a_wrong_setting_is_named(text, message):
    with pytest.raises(gwm.InputError, match=message):
        Columns.parse(text, 5)
