"""From one run of a robot with a forward scanner, as a CSV, to a map, a filter and a planner."""

import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.metrics import angle_error
from tests.mapping import robots

SCANS, MOVES, POSES = robots.patrol()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """With odometry's increments at uneven times."""
    path, rng = tmp_path_factory.mktemp("patrol") / "log.csv", np.random.default_rng(0)
    time = np.cumsum(rng.lognormal(0, 0.8, len(SCANS)))
    header = ",".join(["time", "dx", "dy", "dtheta", *(f"r{n}" for n in range(SCANS.shape[1]))])
    table = np.column_stack([time, np.pad(MOVES, ((0, 1), (0, 0))), SCANS])
    np.savetxt(path, table, "%.5f", ",", header=header, comments="")
    return gwm.load_data(path, columns={"action": "dx,dy,dtheta"})


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return gwm.train(data, "auto", out=tmp_path_factory.mktemp("patrol") / "run")


def test_the_map_is_in_metres_and_far_better_than_the_odometry(data):
    found, true = gwm.build_map(data), robots.places(POSES[:-1])
    assert (str(found.group), found.verdict, len(data)) == ("SE2", "found", len(MOVES))
    assert robots.apart(robots.places(found.poses), true) < 0.05
    assert angle_error(found.poses[:, 2], POSES[:-1, 2]) < 1
    assert robots.apart(robots.dead_reckoning(MOVES)[:-1], true) > 1


@pytest.mark.parametrize("no_return", [np.nan, 0, 80])
def test_any_mark_of_no_return_gives_the_same_poses(run, no_return):
    model, marked = run.model(), np.where(np.isinf(SCANS), no_return, SCANS)
    assert np.isinf(SCANS[:60]).any()
    np.testing.assert_array_equal(*(model.filter(x[:61], MOVES[:60]) for x in (marked, SCANS)))


def test_separate_runs_are_joined_into_one_map():
    log = gwm.World("lidar", plan=11, rooms=2, transitions=6000).collect()
    found = gwm.build_map(log)
    assert robots.apart(robots.places(found.poses), robots.places(log.state)) < 0.1


@pytest.fixture(scope="module")
def twins():
    """A hall and two identical rooms, and a log whose runs were in all three."""
    world = gwm.World("lidar", plan=4, twins=True, transitions=16_000)
    return world, world.collect()


def test_two_identical_rooms_are_mapped_apart(twins):
    world, log = twins
    found, true = robots.places(gwm.build_map(log).poses), robots.places(log.state)
    with world.make() as env:
        is_in_hall = true.imag < env.unwrapped.walls[4].imag.min()
    # A run that never left its room may fairly be put in either.
    is_known = np.isin(log.episode, log.episode[is_in_hall])
    assert np.ptp(true[is_known & ~is_in_hall].real) > 0.75 * np.ptp(true.real)
    assert robots.apart(found[is_known], true[is_known]) < 0.15


def test_a_belief_holds_both_identical_rooms_until_the_robot_has_seen_the_hall(twins):
    world, log = twins
    model, update = gwm.train(log, "auto").model(), jax.jit(gwm.WorldModel.update)
    with world.make() as env:
        corner, hall = env.unwrapped.walls.max(), env.unwrapped.walls[4].imag.min()
        confidences = []
        for y in (corner.imag - 1, hall / 2):
            scan = env.reset(seed=0, options={"state": [0.75 * corner.real, y, 0]})[0]
            belief, turn = model.belief(scan), np.array([0, 1], np.float32)
            for _ in range(40):
                belief = update(model, belief, turn, env.step(turn)[0])
            confidences.append(belief.confidence)
    assert confidences[0] < 0.9 < confidences[1]


def test_the_run_is_good_and_its_report_has_the_map(run):
    assert (run.config["belief"], run.config["split"]) == ("scans", "tail")
    assert run.metrics["verdict"] == ["good"]
    assert "The scans on the map" in (run.path / "report.html").read_text()


def test_the_stored_model_finds_itself_and_predicts_better_than_the_odometry(run, data):
    model, true = gwm.load(run.path), POSES[600:]
    z = np.asarray(model.filter(SCANS[600:], MOVES[600:], data.dt[600:]))
    assert robots.apart(robots.places(z[20:]), robots.places(true[20:])) < 0.05
    ahead, reckoned = model.rollout(z[20], MOVES[620:650]), robots.dead_reckoning(MOVES[620:650])
    ours = robots.apart(robots.places(ahead), robots.places(true[21:51]))
    assert ours < robots.apart(reckoned[1:], robots.places(true[21:51]))


def test_the_planner_drives_to_where_a_scan_was_taken(run, data):
    policy, goal = gwm.planner(run.model(), data), 200
    start = np.abs(robots.places(POSES[:560]) - robots.places(POSES)[goal]).argmax()
    step, carry, seen = jax.jit(policy.step), policy.init(SCANS[goal]), np.arange(60) - 30
    with gwm.World("lidar", plan=2, beams=120, noise=0.005).make() as env:
        scan, info = env.reset(seed=0, options={"state": POSES[start]})
        for time in range(150):
            carry, (forward, _, turn) = step(carry, jax.random.key(time), scan[seen])
            scan, *_, info = env.step(4 * np.array([forward, turn]))
    assert np.linalg.norm(POSES[start, :2] - POSES[goal, :2]) > 3
    assert np.linalg.norm(info["state"][:2] - POSES[goal, :2]) < 0.3


@pytest.mark.parametrize("are_rates", [False, True])
def test_where_the_frames_cannot_tell_rates_from_increments_the_maps_do(monkeypatch, are_rates):
    monkeypatch.setattr("gwm_jax.data.increments._evidence", lambda *_: 0.0)
    scans, poses, group = SCANS[:400], POSES[:400], gwm.groups.SE2()
    moves = np.array(group.compose(group.inverse(poses[:-1]), poses[1:]), float)
    dt = np.random.default_rng(1).lognormal(0, 0.7, len(moves))
    found = gwm.build_map(robots.chain(scans, moves / dt[:, None] ** are_rates, dt=dt))
    assert (str(found.group), found.verdict) == ("SE2", "found")
    assert robots.apart(robots.places(found.poses), robots.places(poses[:-1])) < 0.1


def test_a_pose_decodes_to_the_scan_that_was_taken_there(run):
    model = run.model()
    drawn = model.decode(model.filter(SCANS[600:], MOVES[600:]))[20:]
    missed = np.abs(drawn - SCANS[620:])[np.isfinite(SCANS[620:])]
    assert np.mean(missed < 0.15) > 0.9
