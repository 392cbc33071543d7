"""The planner alone, on models that are written out by hand and know of no wall."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.formats import ActionFormat, ObservationFormat

KEY = jax.random.key(0)
MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


class Plane(gwm.methods.Network):
    """An observation is the place, and then whatever else the encoder's last layer holds."""

    group = gwm.groups.parse("R2")

    def encode(self, obs):
        return obs[:, :2]

    def hidden(self, obs):
        return obs

    def predict(self, z, action):
        return z + (action if action.ndim == 2 else jnp.asarray(MOVES)[action])


def model_of(data):
    formats = ObservationFormat.infer(data), ActionFormat.infer(data)
    return gwm.WorldModel({}, Plane(), *formats, gwm.control.CostToGo())


def planner(data, **options):
    return gwm.planner(model_of(data), data, **options)


def path(policy, step, start, goal, steps, see=np.array):
    places, carry = [np.array(start, float)], policy.init(goal)
    for time in range(steps):
        carry, action = policy.step(carry, jax.random.key(time), see(places[-1]))
        places.append(step(places[-1], np.array(action)))
    return np.array(places)


def on_grid(walls=()):
    def step(cell, action):
        after = np.clip(cell + MOVES[action], 0, 4)
        return cell if tuple(after) in walls else after

    return step


def grid_log(walls=(), ends=()):
    cells = [np.array(cell, float) for cell in np.ndindex(5, 5) if cell not in (*walls, *ends)]
    rows = [(cell, a, on_grid(walls)(cell, a)) for cell in cells for a in range(4)]
    obs, action, after = map(np.array, zip(*rows, strict=True))
    terminal = np.array([tuple(cell) in ends for cell in after])
    return gwm.Transitions(obs=obs, action=action, next_obs=after, terminal=terminal)


def to_go(policy, start, goal):
    return float(policy.steps_to_go(policy.init(goal), np.array(start, float)))


WALL = [(2, y) for y in range(4)]
CORNER = np.array([4.0, 0])


@pytest.mark.parametrize("log", [grid_log(walls=WALL), grid_log(ends=WALL)])
def test_recorded_walls_and_endings_overrule_the_model(log):
    policy = planner(log)
    assert to_go(policy, (0, 0), CORNER) == 12
    assert path(policy, on_grid(WALL), (0, 0), CORNER, 14)[-3:].tolist() == [[4, 0]] * 3


def test_it_says_when_it_knows_no_way_and_gets_as_near_as_it_can():
    shut = [*WALL, (2, 4)]
    policy = planner(grid_log(shut))
    assert to_go(policy, (0, 3), CORNER) == to_go(policy, (0, 3), np.array([0.0, 9])) == np.inf
    assert to_go(policy, (3, 3), CORNER) == 4
    assert path(policy, on_grid(shut), (0, 3), CORNER, 6)[-1].tolist() == [1, 0]


def test_a_wall_that_the_log_never_met_is_noticed():
    assert path(planner(grid_log()), on_grid(WALL), (0, 0), CORNER, 40)[-1].tolist() == [4, 0]


def test_a_move_that_works_one_time_in_four_costs_four_steps():
    obs = np.array([[0.0, 0]] * 4 + [[1, 0]] * 2 + [[0, 0], [1, 0]])
    after = np.array([[0.0, 0]] * 3 + [[1, 0]] + [[0, 0]] * 2 + [[0, 0], [1, 0]])
    log = gwm.Transitions(obs=obs, action=np.array([0, 0, 0, 0, 1, 1, 1, 0]), next_obs=after)
    assert to_go(planner(log), (0, 0), after[3]) == pytest.approx(4)


@pytest.mark.parametrize("options", [{}, {"horizon": 6}])
def test_goals_as_a_set_or_in_some_coordinates(options):
    policy, goals = planner(grid_log(), **options), np.array([[4.0, 4], [0, 3]])
    assert path(policy, on_grid(), (0, 0), gwm.control.Goal(goals), 3)[-1].tolist() == [0, 3]
    column = gwm.control.Goal(goals[0], ignore=[1])
    assert path(policy, on_grid(), (0, 0), column, 4)[-1].tolist() == [4, 0]
    assert jax.jit(policy)(KEY, np.zeros(2), column) == 0


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        (gwm.control.Goal(CORNER, ignore=[2]), "latent's 2 coordinates"),
        (gwm.control.Goal(CORNER, ignore="heading"), "give 'angles'"),
        (gwm.control.Goal(CORNER, ignore=[0, 1]), "nothing is left"),
        (gwm.control.Goal(np.zeros((0, 2))), "empty set"),
    ],
)
def test_goals_that_say_nothing_are_refused(goal, message):
    with pytest.raises(gwm.InputError, match=message):
        planner(grid_log()).init(goal)


def test_the_rewards_mark_a_goal_whether_arriving_pays_or_steps_cost():
    log = grid_log(ends=[(4, 4)])
    for reward in (log.terminal * 1.0, -np.ones(len(log))):
        assert gwm.control.Goal.rewarded(log.replace(reward=reward)).obs.tolist() == [[4, 4]] * 2
    with pytest.raises(gwm.InputError, match="mark no goal"):  # as in balancing, the end is bad
        gwm.control.Goal.rewarded(log.replace(reward=np.ones(len(log))))


def walks(step, see=np.array, is_start=lambda place: True):
    """Random walks in a square of side 20, in which a step is at most 1 along each axis."""
    rng, rows = np.random.default_rng(0), []
    for episode, place in enumerate(filter(is_start, rng.uniform(0, 20, (250, 2)))):
        for action in rng.uniform(-1, 1, (50, 2)):
            rows.append((see(place), action, see(place := step(place, action)), episode))
    obs, action, after, episode = map(np.array, zip(*rows, strict=True))
    return gwm.Transitions(obs=obs, action=action, next_obs=after, episode=episode)


def is_free(place):
    return abs(place[0] - 10) > 1 or place[1] > 15


def two_rooms(place, action):
    return after if is_free(after := np.clip(place + action, 0, 20)) else place


@pytest.fixture(scope="module")
def rooms():
    log = walks(two_rooms, is_start=is_free)
    return log, planner(log)


START, GOAL = np.array([5.0, 3]), np.array([15.0, 3])


def test_continuous_actions_go_round_a_wall_and_stop_at_the_goal(rooms):
    log, policy = rooms
    assert np.abs(path(policy, two_rooms, START, GOAL, 45)[-5:] - GOAL).max() < 0.1
    assert path(planner(log, horizon=6), two_rooms, START, GOAL, 45)[-1, 0] < 10
    assert 26 <= to_go(policy, START, GOAL) < 50  # 12 up, 2 across and 12 down
    assert to_go(policy, START, np.array([40.0, 3])) == np.inf


def test_without_a_carry_it_goes_round_too_and_maps_over_goals(rooms):
    places, act = np.array([START, GOAL]), jax.jit(jax.vmap(rooms[1]))
    for time in range(50):
        actions = act(jax.random.split(jax.random.key(time)), places, np.array([GOAL, START]))
        places = np.array(list(map(two_rooms, places, np.array(actions))))
    np.testing.assert_allclose(places, [GOAL, START], atol=0.1)


def test_init_and_step_map_over_episodes(rooms):
    policy, goals = rooms[1], np.array([GOAL, START + 3])
    carries = jax.jit(jax.vmap(policy.init))(goals)
    _, actions = jax.jit(jax.vmap(policy.step, (0, None, None)))(carries, KEY, START)
    np.testing.assert_allclose(actions, [policy.step(policy.init(g), KEY, START)[1] for g in goals])


def test_a_wall_that_has_no_width_in_the_latent_still_parts_the_rooms():
    def see(place):
        side = np.clip(place[0] - 10, -1, 1)
        return np.array([place[0] - side * (place[1] < 15), place[1], side * max(15 - place[1], 0)])

    policy = planner(walks(two_rooms, see, is_free))
    assert np.abs(path(policy, two_rooms, START, see(GOAL), 50, see)[-1] - GOAL).max() < 0.2


@pytest.mark.parametrize(("exits", "is_taken"), [([(18, 2)], True), ([(18, 2), (50, 50)], False)])
def test_a_teleport_is_taken_unless_it_may_lead_to_a_dead_end(exits, is_taken):
    rng = np.random.default_rng(0)

    def step(place, action):
        if place[0] > 40:
            return np.clip(place + action, 49, 51)
        after = two_rooms(place, action)
        return exits[rng.integers(len(exits))] + action if after[0] < 2 and after[1] < 12 else after

    policy = planner(walks(step, is_start=lambda place: is_free(place) and place[0] > 2))
    places = path(policy, step, START, GOAL, 45)
    assert (np.abs(np.diff(places, axis=0)).max() > 2) == is_taken
    assert np.abs(places[-1] - GOAL).max() < 0.1


def test_momentum_is_measured_through_noise():
    rng = np.random.default_rng(0)
    action, speed, places = rng.uniform(-1, 1, (4000, 2)), np.zeros(2), [np.zeros(2)]
    for push in action:
        speed = speed * [0.5, 0] + push
        places.append(np.clip(places[-1] + speed, -15, 15))
    obs = places + rng.normal(0, 0.3, (4001, 2))
    policy = planner(gwm.Transitions(obs=obs[:-1], action=action, next_obs=obs[1:]))
    np.testing.assert_allclose(policy.search.coasting, [1, 0], atol=0.15)  # ½ + ¼ + ⅛ + …


def test_the_adapter_plans_again_when_a_goal_changes():
    adapter = gwm.control.StableWorldModelPolicy(planner(grid_log()), obs="here")
    here = np.full((2, 1, 2), 2.0)
    for moves in ([0, 3], [2, 3]):
        infos = {"here": here, "goal": here + 2 * MOVES[moves][:, None]}
        assert adapter.get_action(infos).tolist() == moves
