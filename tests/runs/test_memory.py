"""Worlds where one observation is not the state, or one action has several outcomes."""

import math

import jax
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.metrics import angle_error, r_squared
from tests.mapping import robots

# The agent sees the six cells ahead of it, so most of the floor looks the same.
PLAN = "#######", "#.....#", "#.....#", "#...o.#", "#.....#", "###..x#", "#######"
ROOM = np.array([list(row) for row in PLAN])
AHEAD = np.array([1, 1j, -1, -1j])


def view(heading, place):
    cells = place + AHEAD[heading] * np.array([1, 1 + 1j, 1 - 1j, 2, 2 + 1j, 2 - 1j])
    rows, columns = (part.astype(int).clip(0, 6) for part in (cells.imag, cells.real))
    return np.array([".#ox".index(cell) for cell in ROOM[rows, columns]], np.float32)


def moved(heading, place, action):
    ahead = place + AHEAD[heading] * (action == 2)
    is_free = ROOM[int(ahead.imag), int(ahead.real)] == "."
    return (heading + [1, -1, 0][action]) % 4, ahead if is_free else place


POSES = [(h, x + 1j * y) for y, x in np.argwhere(ROOM == ".") for h in range(4)]


def walk(seed, steps=100):
    rng = np.random.default_rng(seed)
    poses, actions = [POSES[rng.integers(len(POSES))]], rng.integers(3, size=steps)
    for action in actions:
        poses.append(moved(*poses[-1], action))
    state = np.array([(h * math.pi / 2, p.real, p.imag) for h, p in poses])
    return np.array([view(*pose) for pose in poses]), actions, state


def swing(seed, steps=100):
    """A pendulum, of which the tip alone is seen."""
    rng = np.random.default_rng(seed)
    states, torques = [rng.uniform([-3.14, -4], [3.14, 4])], rng.uniform(-2, 2, (steps, 1))
    for (torque,) in torques:
        angle, speed = states[-1]
        speed += 0.75 * math.sin(angle) + 0.15 * torque
        states.append(np.array([angle + 0.05 * speed, speed]))
    angle = np.array(states)[:, 0]
    return np.column_stack([np.cos(angle), np.sin(angle)]), torques, np.array(states)


def log_of(episodes, **more):
    obs, action, state = map(np.array, zip(*episodes, strict=True))
    return gwm.Transitions(
        obs=np.concatenate(obs[:, :-1]),
        next_obs=np.concatenate(obs[:, 1:]),
        action=np.concatenate(action),
        state=np.concatenate(state[:, :-1]),
        episode=np.repeat(np.arange(len(obs)), action.shape[1]),
        **more,
    )


@pytest.fixture(scope="module")
def room_log():
    return log_of(map(walk, range(80)))


@pytest.fixture(scope="module")
def room(room_log, tmp_path_factory):
    return gwm.train(room_log, "auto", seeds=2, out=tmp_path_factory.mktemp("room") / "run")


@pytest.fixture(scope="module")
def pendulum():
    log = log_of(map(swing, range(80)))
    return gwm.train(log.replace(reward=log.next_obs[:, 0]), "auto", steps=800)


def test_auto_finds_every_state_of_a_grid_whose_views_recur_and_says_why(room):
    views = len({view(*pose).tobytes() for pose in POSES})
    assert [room.config[name] for name in ("memory", "belief", "latent")] == [
        "on",
        "histogram",
        "SE2",
    ]
    assert f"{len(POSES)} states share {views} views" in room.metrics["memory"]
    assert room.metrics["verdict"] == ["good", "good"]
    own = room.metrics["belief"]
    assert own["information"][0] > own["information_from_one_view"][0]
    assert "A belief narrowing" in (room.path / "report.html").read_text()


def test_a_stored_filter_finds_the_pose_that_one_view_cannot(room, room_log):
    model = gwm.load(room.path)
    obs, actions, state = (np.stack(x, 1) for x in zip(*map(walk, range(900, 910)), strict=True))
    z, alone, true = (
        np.concatenate(x[50:]) for x in (model.filter(obs, actions), model.encode(obs), state)
    )
    assert angle_error(z[:, 2], true[:, 0]) < 1e-3 and r_squared(z[:, :2], true[:, 1:]) > 0.9999
    assert alone.shape == z.shape and r_squared(alone[:, :2], true[:, 1:]) < 0.8
    assert gwm.evaluate(room.path, room_log)["belief"] == room.metrics["belief"]


def test_a_first_belief_holds_every_pose_with_that_view_alike(room):
    model, empty = room.model(), np.zeros(6, np.float32)
    count = sum(not view(*pose).any() for pose in POSES)
    belief = model.belief(empty)
    np.testing.assert_allclose(np.sort(belief.weights)[-count:], 1 / count, rtol=1e-3)
    assert count > 1 and belief.spread > 1 and model.credible_level(belief, belief.z) == 0
    assert model.credible_level(belief, belief.points[belief.weights.argmin()]) > 0.99


def test_it_is_surprised_when_carried_elsewhere_and_then_recovers(room):
    model, update = room.model(), jax.jit(gwm.WorldModel.update)
    (obs, actions, _), (later, more, _) = walk(901), walk(902)
    belief, surprises = model.belief(obs[0]), []
    for action, seen in zip([*actions, 0, *more], [*obs[1:], *later], strict=True):
        belief = update(model, belief, action, seen)
        surprises.append(float(belief.surprise))
    assert max(surprises[50:100]) < 0 and max(surprises[100:110]) > 1.5
    np.testing.assert_array_equal(belief.z, model.filter(later, more)[-1])
    assert belief.confidence > 0.99 and belief.spread < 0.5


def test_the_planner_reaches_a_goal_from_where_it_cannot_tell(room, room_log):
    policy, views = gwm.planner(room.model(), room_log), [view(*p).tobytes() for p in POSES]
    goal = next(pose for pose, own in zip(POSES, views, strict=True) if views.count(own) == 1)
    step = jax.jit(policy.step)
    for pose in POSES[::3]:
        carry = policy.init(view(*goal))
        for time in range(30):
            if pose != goal:
                carry, action = step(carry, jax.random.key(time), view(*pose))
                pose = moved(*pose, int(action))
        assert pose == goal


def test_a_hidden_speed_follows_the_latents_own_coordinates(pendulum):
    model, (obs, actions, state) = pendulum.model(), swing(900)
    z = np.asarray(model.filter(obs, actions))
    assert (pendulum.config["belief"], pendulum.config["latent"]) == ("velocity", "S1")
    assert model.encode(obs).shape == (101, 1) and z.shape == (101, 2)
    assert angle_error(z[:, 0], state[:, 0]) < 3 and r_squared(z[2:, 1:], state[2:, 1:]) > 0.98
    rolled = model.rollout(z[10], actions[10:15])
    assert model.group.distance(rolled[-1, :1], z[15, :1]) < 0.15
    assert model.predict(z[10, :1], actions[10]).shape == (1,)
    assert angle_error(z[:, 0], np.asarray(model.encode(obs))[:, 0]) < 1  # it never loses the view
    assert np.abs(model.reward(z[2:-1], actions[2:]) - obs[3:, 0]).mean() < 0.1


def test_noise_in_the_poses_is_not_learned_as_drag():
    def shaken(seed):
        _, torques, states = swing(seed)
        angle = states[:, 0] + np.random.default_rng([seed, 1]).normal(0, 0.025, len(states))
        return np.column_stack([np.cos(angle), np.sin(angle)]), torques, states

    model = gwm.train(log_of(map(shaken, range(80))), "auto", steps=800).model()
    upright = float(model.encode(np.array([1.0, 0]))[0])
    later = model.predict(np.array([[upright, -0.15], [upright, 0.15]]), np.zeros((2, 1)))
    assert (later[1, 1] - later[0, 1]) / 0.3 == pytest.approx(1, abs=0.04)


def test_a_belief_outlasts_views_that_say_nothing_and_then_finds_itself(pendulum):
    model, (obs, actions, _) = pendulum.model(), swing(902, 10)
    belief, seen = model.belief(obs[0]), model.call("evidence", obs[:1].astype(np.float32))
    blank = jax.tree.map(lambda leaf: leaf[0], seen._replace(deviation=1e15 + seen.deviation))
    advance = jax.jit(lambda belief: model.call("next_belief", belief, jax.numpy.zeros(1), blank))
    for _ in range(200):
        belief = advance(belief)
    for action, later in zip(actions, obs[1:], strict=True):
        belief = model.update(belief, action, later)
    assert model.group.distance(belief.z[:1], model.encode(obs[-1])) < 0.1


def test_a_heading_that_no_observation_shows_gets_a_filter():
    ranges, wheels, true = robots.among_beacons()
    run = gwm.train(robots.chain(ranges, wheels), "auto")
    assert (run.config["belief"], run.metrics["verdict"]) == ("particles", ["good"])
    z = np.asarray(run.model().filter(ranges[-300:], wheels[-299:]))[50:]
    assert r_squared(z[:, :2], np.column_stack([true.real, true.imag])[-250:]) > 0.9


def test_the_filter_is_causal_and_is_its_steps_under_jit_and_vmap(pendulum):
    model, (obs, actions, _) = pendulum.model(), swing(901, 12)
    z, belief = model.filter(obs, actions), model.belief(obs[0])
    for action, seen in zip(actions, obs[1:], strict=True):
        belief = model.update(belief, action, seen)
    np.testing.assert_allclose(belief.z, z[-1], atol=1e-4)
    other = np.vstack([obs[:7], -obs[7:]])
    both = jax.jit(jax.vmap(model.filter, (0, None)))(np.stack([obs, other]), actions)
    np.testing.assert_allclose(both[:, :7], [z[:7]] * 2, atol=1e-4)
    assert model.group.distance(both[1, -1, :1], z[-1, :1]) > 2
    with pytest.raises(gwm.InputError, match="take one each"):
        model.update(belief, actions[0], obs)


def test_memory_is_refused_or_left_off_with_the_reason(room_log):
    with pytest.raises(gwm.InputError, match="stacked instead"):
        gwm.train(room_log, "SE2", memory="on", stack=2)
    with pytest.raises(gwm.InputError, match="need --latent=SE2"):
        gwm.train(room_log, "R2", memory="on")
    with pytest.raises(gwm.InputError, match="for the model 'group'"):
        gwm.train(room_log, "R2", model="flat", memory="on")


def test_a_sweep_trains_the_same_filter_and_what_it_cannot_take_is_refused(room, room_log):
    swept = gwm.train(room_log, "auto", sweep={"learning_rate": [0.001, 0.1]})
    assert (swept.config["model"], swept.config["belief"]) == ("belief", "histogram")
    slow, usual = (swept.model(n).variables["params"]["mishaps"] for n in range(2))
    np.testing.assert_allclose(usual, room.model().variables["params"]["mishaps"], atol=1e-3)
    assert np.abs(slow).max() < np.abs(usual).max() / 5
    mine = gwm.losses.Term(lambda group, latents: latents.z.sum(), 1.0)
    for ablation in ({"sweep": {"temperature": [1, 2]}}, {"losses": {"mine": mine}}):
        with pytest.raises(gwm.InputError, match=r"A filter cannot take.*--memory=off"):
            gwm.train(room_log, "auto", **ablation)


@pytest.mark.slow
def test_a_pendulums_frames_give_its_angle_and_its_speed():
    def filmed(seed):
        tip, torques, states = swing(seed)
        pixel = np.linspace(-1.2, 1.2, 24) + 1j * np.linspace(-1.2, 1.2, 24)[:, None]
        # As in a renderer, the rod ends on whole pixels, so that frames recur exactly.
        along = pixel / (np.round(60 * tip) @ [1, 1j] / 60)[:, None, None]
        from_rod = np.abs(along - along.real.clip(0, 1))
        return (255 * np.clip(2 - 8 * from_rod, 0, 1)).astype(np.uint8), torques, states

    run = gwm.train(log_of(map(filmed, range(80))), "auto", steps=600)
    frames, actions, state = filmed(900)
    z = np.asarray(run.model().filter(frames, actions))[5:]
    assert (run.config["belief"], run.config["latent"]) == ("velocity", "S1")
    assert angle_error(z[:, 0], state[5:, 0]) < 2 and r_squared(z[:, 1:], state[5:, 1:]) > 0.97


def test_particles_place_a_noisy_body_better_than_one_view_does():
    def drift(seed):
        rng, place, actions = np.random.default_rng(seed), [np.zeros(2)], []
        for _ in range(200):
            actions.append(rng.uniform(-1, 1, 2) - 0.3 * place[-1])
            place.append(place[-1] + 0.3 * actions[-1])
        seen = np.array(place) + rng.normal(0, 0.1, (201, 2))
        return np.sin(seen @ np.random.default_rng(0).normal(0, 0.6, (2, 12))), actions, place

    run = gwm.train(log_of(map(drift, range(40))), "R2", memory="on", steps=1200)
    model, (obs, actions, place) = run.model(), map(np.array, drift(900))
    missed = [1 - r_squared(z, place) for z in (model.filter(obs, actions), model.encode(obs))]
    assert run.config["belief"] == "particles" and missed[0] < 0.9 * missed[1] < 0.1


def test_a_world_that_needs_no_memory_has_none_and_one_outcome(torus_run):
    model, obs = torus_run.model(), gwm.World("torus").collect().obs[:3]
    assert torus_run.config["memory"] == "off" and "one outcome" in torus_run.metrics["memory"]
    points, chances = model.outcomes(model.encode(obs), 0)
    np.testing.assert_array_equal(points[:, 0], model.predict(model.encode(obs), 0))
    assert chances.tolist() == [[1]] * 3 and not model.belief(obs).spread.any()


def test_moves_that_slip_get_their_true_chances(tmp_path):
    rng, steps, cells = (
        np.random.default_rng(0),
        np.array([[0, 1], [1, 0], [0, -1], [-1, 0]]),
        np.eye(25),
    )
    place, action = rng.integers(5, size=(30_000, 2)), rng.integers(4, size=30_000)
    made = (action + rng.choice([0, 1, -1], len(action), p=[0.6, 0.3, 0.1])) % 4
    after = (place + steps[made]).clip(0, 4)
    log = gwm.Transitions(obs=cells[place @ [5, 1]], action=action, next_obs=cells[after @ [5, 1]])
    run = gwm.train(log, "auto", steps=300, out=tmp_path / "run")
    model = gwm.load(run.path)
    z = model.encode(cells)

    def chances_from(cell):
        points, chances = model.outcomes(z[cell], 0)
        return np.bincount(model.group.pairwise_distance(points, z).argmin(axis=1), chances, 25)

    np.testing.assert_allclose(chances_from(12)[[13, 17, 7]], [0.6, 0.3, 0.1], atol=0.03)
    np.testing.assert_allclose(chances_from(4)[[4, 9]], [0.7, 0.3], atol=0.03)  # in a corner
    assert model.group.distance(model.predict(z[12], 0), z[13]) < 0.2
    scores = run.metrics["log_likelihood"]
    assert scores["model"][0] > scores["actions_ignored"][0] + 0.3
    assert (run.config["latent"], run.config["memory"]) == ("R2", "off")
