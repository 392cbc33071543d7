import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.methods.rigid import pose_columns, sprites
from gwm_jax.methods.rigid.bodies import DISC
from gwm_jax.methods.rigid.identification import identify
from gwm_jax.methods.rigid.localise import localise


def arrangements(count, **options):
    env = gwm.World("tabletop", **options).make()
    frames, infos = zip(*(env.reset(seed=seed) for seed in range(count)), strict=True)
    return np.float32(frames) / 255, np.array([info["state"] for info in infos])


@pytest.mark.parametrize(
    ("blocks", "kinds_and_orders"),
    [
        ("ell+bar", [(0, 1), (1, 2), (2, DISC)]),
        ("triangle+puck+puck", [(0, 3), (1, DISC), (1, DISC), (2, DISC)]),
    ],
)
def test_the_bodies_and_their_symmetries_are_found(blocks, kinds_and_orders):
    found = sprites.find(arrangements(120, blocks=blocks, post=True)[0])
    assert [(body.kind, body.order) for body in found.bodies] == kinds_and_orders


def test_poses_are_finer_than_a_pixel_despite_noise_and_a_block_that_mostly_rests():
    frames, state = arrangements(100)
    log = np.concatenate([frames, frames[[0] * 200]])
    noise = np.random.default_rng(0).normal(0, 0.01, log.shape).astype(np.float32)
    bodies, looks, background = sprites.find(log + noise)
    locate = jax.jit(jax.vmap(lambda x: localise(x, background, jax.device_put(looks), bodies)))
    pose, seen = locate(frames + noise[:100])
    turn = np.exp(1j * (pose[:, 0, 2] - state[:, 4]))
    assert np.degrees(np.abs(np.angle(turn / turn.mean()))).mean() < 1
    assert (pose[:, 1, :2] - state[:, :2]).std(axis=0).max() < 0.2
    assert seen.min() > 0.9
    assert not locate(np.tile(background, (100, 1, 1, 1)))[1].any()


def test_frames_without_rigid_bodies_are_refused():
    data = gwm.World("shapes", background="changing", transitions=500).collect()
    with pytest.raises(gwm.InputError, match=r"no rigid bodies.*still background"):
        gwm.train(data, model="rigid")


@pytest.fixture(scope="module")
def pushes():
    return gwm.World("tabletop", pixels=False, transitions=3000).collect()


def unwrapped(angle, data):
    """The angles before and after each step, as a simulator that never wraps them logs them."""
    before = angle[0] + 2 * np.pi * (data.episode % 3)
    return np.array([before, before + np.angle(np.exp(1j * (angle[1] - angle[0])))])


@pytest.mark.parametrize(
    ("columns", "expected", "unit"),
    [
        (lambda x, y, u, v, a, d: [x, y, u, v, a], [(0, 1), (2, 3, 4)], 1),
        (lambda x, y, u, v, a, d: [u, v, np.degrees(a), x, y], [(0, 1, 2), (3, 4)], np.pi / 180),
        (lambda x, y, u, v, a, d: [x, y, u, v, np.sin(a), np.cos(a)], [(0, 1), (2, 3, 4, 5)], -1),
        (lambda x, y, u, v, a, d: [x, -y, u, -v, a], [(0, 1), (2, 3, 4)], -1),
        (lambda x, y, u, v, a, d: [u, v, unwrapped(a, d), x, y], [(0, 1, 2), (3, 4)], 1),
        (
            lambda x, y, u, v, a, d: [x, y, 0 * x, [np.roll(x[1] - x[0], 1), x[1] - x[0]], u, v, a],
            [(0, 1), (4, 5, 6)],
            1,
        ),
    ],
    ids=["plain", "degrees", "sine first", "y flipped", "unwrapped", "a constant and a speed"],
)
def test_a_state_vector_is_read_as_poses(pushes, columns, expected, unit):
    parts = np.array([pushes.obs, pushes.next_obs], float).transpose(2, 0, 1)
    bodies = pose_columns.find(*np.array(columns(*parts, pushes)).transpose(1, 2, 0))
    assert [body.columns for body in bodies] == expected
    assert [body.unit for body in bodies if body.order] == [pytest.approx(unit)]


def test_columns_that_fit_no_body_are_named_and_can_be_given(pushes):
    ends = [x[:, [0, 2, 3]] * 1.0 for x in (pushes.obs, pushes.next_obs)]
    with pytest.raises(gwm.InputError, match=r"columns \[2\] move but fit no body.*pose_columns"):
        pose_columns.find(*ends)
    assert [body.columns for body in pose_columns.find(*ends, " 1,2 ")] == [(1, 2)]
    for wrong in ("1", "0,1 1,2", "0,3", "x,y", "0,1,2,3,4"):
        with pytest.raises(gwm.InputError, match="pose_columns is"):
            pose_columns.find(*ends, wrong)


@pytest.mark.parametrize("form", ["velocity", "target", "discrete"])
def test_the_driven_body_is_found_whatever_the_action_means(pushes, form):
    compass = (pushes.action > 0) @ [1, 2]
    action = {
        "velocity": pushes.action[:, ::-1],
        "target": pushes.obs[:, :2] + 8 * pushes.action,
        "discrete": compass,
    }[form]
    bodies, constants = identify(index(pushes.replace(action=action)), "")
    assert [body.drive for body in bodies.each] == ["world", "none"]
    assert bodies.each[0].yields == (form == "discrete")  # which says only the quadrant
    assert not constants["inertia"][1].any()
    gain = {"velocity": [[0, 4], [4, 0], [0, 0]], "target": [[0.5, 0], [0, 0.5], [-0.5, 0]]}
    if form in gain:
        np.testing.assert_allclose(constants["gain"][0, :3, :2], gain[form], atol=0.01)


def test_a_vehicle_is_driven_in_its_own_frame_and_coasts():
    action = np.random.default_rng(0).uniform([0, -0.5], [1, 0.5], (3000, 2))
    poses, step = [np.zeros(3)], np.zeros(2)
    for forward, turn in action:
        step = 0.5 * step + forward * np.array([np.cos(poses[-1][2]), np.sin(poses[-1][2])])
        poses.append(np.append(poses[-1][:2] + step, (poses[-1][2] + turn) % (2 * np.pi)))
    data = gwm.Transitions(obs=np.array(poses[:-1]), action=action, next_obs=np.array(poses[1:]))
    bodies, constants = identify(index(data), "")
    assert [(body.drive, body.columns) for body in bodies.each] == [("own", (0, 1, 2))]
    np.testing.assert_allclose(constants["gain"][0, :2], [[1, 0, 0], [0, 0, 1]], atol=0.02)
    np.testing.assert_allclose(constants["inertia"][0, :, 0], [0.5, 0], atol=0.02)
