"""The worlds on which the verdict is checked, each with its true state and the ways to spoil it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

import gwm_jax as gwm
from experiments import bodies, body_worlds, outside_worlds, real_logs, rotations, scene_worlds
from experiments.vizdoom_room import OTHER_ROOM

_Collect = Callable[[], gwm.Transitions]
_EPISODES, _LENGTH = 100, 60  # of a world that is made here


class World(NamedTuple):
    collect: _Collect
    latent: str | None  # that of a sound run
    angles: tuple[int, ...] = ()  # the columns of the true state that are angles
    cases: tuple[str, ...] = ()  # faults, or other latents for the group model
    cells: bool = False  # its angles count cells round a ring
    memory: str = "off"
    is_real: bool = False  # it needs --recordings


def _ours(name: str, **options: Any) -> _Collect:
    return lambda: gwm.World(name, **options).collect().replace(reward=None, terminal=None)


def _gym(name: str) -> _Collect:
    return functools.partial(outside_worlds.gymnasium_vectors, name, 15_000)


def _grid(name: str) -> _Collect:
    return functools.partial(outside_worlds.minigrid, f"MiniGrid-{name}-v0", 20_000)


def _own_view(name: str) -> _Collect:
    source = functools.partial(outside_worlds.minigrid_source, own_view=True)
    return lambda: outside_worlds.random_log(source(f"MiniGrid-{name}-v0", 0), 30_000, 100)


def _layouts(make: Callable[[], Any], steps: int) -> _Collect:
    """The true state is the place alone."""

    def collect() -> gwm.Transitions:
        data = scene_worlds.random_log(make(), steps, 0)[0]
        return data.replace(state=np.asarray(data.state)[:, -2:], reward=None)

    return collect


def _objects(name: str) -> gwm.Transitions:
    """One scene of five. The true state is their places."""
    data = gwm.World(name, library=5, transitions=30_000).collect()
    return data.replace(state=np.asarray(data.state)[..., 1:])


def _with_state(data: gwm.Transitions, columns: tuple[int, ...]) -> gwm.Transitions:
    return data.replace(state=np.asarray(data.frames[:])[:, columns])


def _poses(data: gwm.Transitions) -> gwm.Transitions:
    """Without the true state's speeds."""
    return data.replace(state=np.asarray(data.state)[:, :2])


def _body(name: str, *columns: int) -> _Collect:
    return lambda: _with_state(body_worlds.random_log(body_worlds.BODIES[name], 6000, 0), columns)


def _episodes(frames: np.ndarray, action: np.ndarray, state: np.ndarray) -> gwm.Transitions:
    """From frames and states (E, T + 1, ...), and actions (E, T, A)."""
    first = np.arange(frames.shape[0] * frames.shape[1]).reshape(frames.shape[:2])[:, :-1].ravel()
    return gwm.Transitions(
        frames=np.concatenate(frames).astype(np.float32),
        state=np.concatenate(state),
        obs_index=first,
        next_index=first + 1,
        action=np.concatenate(action),
        episode=first // frames.shape[1],
    )


def _walks(size: int, rng: np.random.Generator, bound: float) -> tuple[np.ndarray, np.ndarray]:
    action = rng.uniform(-1, 1, (_LENGTH, _EPISODES, size))
    state = [rng.uniform(-3, 3, (_EPISODES, size))]
    for push in action:
        state.append(np.clip(state[-1] + push / 2, -bound, bound))
    return np.stack(state, axis=1), action.swapaxes(0, 1)


def _dial() -> gwm.Transitions:
    """An angle's cosine and sine, beside two columns of noise."""
    angle, action = _walks(1, rng := np.random.default_rng(0), np.inf)
    noise = rng.normal(size=(*angle.shape[:2], 2))
    return _episodes(np.dstack([np.cos(angle), np.sin(angle), noise]), action, angle)


def _plane() -> gwm.Transitions:
    """A place, beside noise and a number that is new in each episode."""
    place, action = _walks(2, rng := np.random.default_rng(1), 3)
    label = np.repeat(rng.normal(size=(_EPISODES, 1, 1)), _LENGTH + 1, axis=1)
    return _episodes(np.dstack([place, label, rng.normal(size=label.shape)]), action, place)


def _discs(count: int) -> gwm.Transitions:
    """Soft discs in 32-pixel frames, each with its own colour and actions, and a flickering bar."""
    place, action = _walks(2 * count, rng := np.random.default_rng(count), 3)
    across = np.exp(-((np.linspace(-4, 4, 32) - place[..., None]) ** 2) / 2)
    frames = np.zeros((*place.shape[:2], 32, 32, 3), np.float32)
    frames[..., :count] = np.einsum("etkh,etkw->ethwk", across[:, :, ::2], across[:, :, 1::2])
    frames[:, :, :2, :, 2] = rng.random((*place.shape[:2], 1, 1))
    return _episodes(frames, action, place)


def _chain(obs: np.ndarray, action: np.ndarray, state: np.ndarray) -> gwm.Transitions:
    rows = np.arange(len(action))
    return gwm.Transitions(
        frames=obs, state=state, obs_index=rows, next_index=rows + 1, action=action
    )


def building(name: str) -> gwm.Transitions:
    _, odometry, ranges = real_logs.laser_log(name, "gfs")
    true = real_logs.laser_log(name, "corrected_log")[1]
    return _chain(ranges, real_logs.odometry_steps(odometry), true)


def _head_direction() -> gwm.Transitions:
    spikes, angle, turns = real_logs.head_cells()
    return _chain(spikes, turns, angle[:, None])


def beacons() -> gwm.Transitions:
    data, true = real_logs.beacon_log()
    obs = np.vstack([data.obs, data.next_obs[-1:]])
    return _chain(obs, data.action, np.column_stack([true.real, true.imag])).replace(dt=data.dt)


WORLDS = {
    "tune": {
        "passage": World(_ours("passage", size=11), "S1", (0,), ("R1", "unstarted"), True),
        "torus": World(
            _ours("torus", size=6, transitions=3000),
            "T2",
            (0, 1),
            ("R2", "S1", "shuffled", "unstarted", "little"),
            True,
        ),
        "vehicle": World(_ours("vehicle"), "SE2", (2,), ("S1xR2", "R3", "late", "short", "little")),
        "pendulum": World(_gym("Pendulum-v1"), "S1xR1", (0,), ("R2", "hidden")),
        "pendulum_frames": World(
            lambda: outside_worlds.pendulum_frames(10_000), "auto", (0,), ("S1xR1",), memory="auto"
        ),
        "acrobot": World(_gym("Acrobot-v1"), "T2xR2", (0, 1)),
        "acrobot_frames": World(
            lambda: _poses(outside_worlds.acrobot_frames(10_000)), "auto", (0, 1), memory="auto"
        ),
        "cart_pole_frames": World(
            lambda: outside_worlds.cart_pole_frames(10_000), "auto", (1,), memory="auto"
        ),
        "new_lava": World(
            _layouts(lambda: scene_worlds.Grid("LavaCrossingS9N1", "grid"), 15_000),
            "auto",
            (),
            ("S1xR2",),
        ),
        "mountain_car": World(_gym("MountainCar-v0"), "R2", (), ("R1",)),
        "vizdoom": World(_ours("vizdoom", transitions=20_000), "S1xR2", (2,), ("short",)),
        "four_rooms": World(_grid("FourRooms"), "S1xR2", (0,)),
        "dial": World(_dial, "S1", (0,), ("wound",)),
        "one_disc": World(lambda: _discs(1), "auto", (), ("R1",)),
        "box": World(lambda: rotations.solid_log("box", 200, 0), "auto", (), ("unmapped",)),
        "swimmer": World(_body("swimmer", 0, 1, 3, 4, 8, 9), "auto", (), ("R3",)),
        "lander": World(_body("lander", 0, 1, 5), "auto"),
        "new_colours": World(
            _layouts(lambda: scene_worlds.TwoRoom(True), 9000), "auto", (), ("R2",)
        ),
        "own_view": World(_own_view("Empty-8x8"), "auto", (0,), ("S1xR2",), memory="auto"),
        "shapes": World(lambda: _objects("shapes"), None, (), ("brief",)),
        "intel": World(lambda: building("intel"), "auto", (2,), memory="auto", is_real=True),
        "head_direction": World(_head_direction, "auto", (0,), is_real=True),
    },
    "report": {
        "minigrid": World(
            _ours("minigrid", size=6, transitions=6000),
            "S1xR2",
            (2,),
            ("SE2", "R3", "S1xR1", "late", "short", "unstarted", "little"),
            True,
        ),
        "gimbal": World(_ours("gimbal"), "SO3", (), ("R3", "shuffled", "little")),
        "other_room": World(_ours("vizdoom", transitions=20_000, **OTHER_ROOM), "S1xR2", (2,)),
        "cart_pole": World(_gym("CartPole-v1"), "R4", (), ("hidden", "little")),
        "reacher": World(lambda: outside_worlds.reacher(15_000), "T2xR2", (0, 1), ("little",)),
        "two_room": World(
            lambda: outside_worlds.recorded("TwoRoom", 20_000), "R2", (), ("R1", "late", "little")
        ),
        "empty_8x8": World(_grid("Empty-8x8"), "S1xR2", (0,), ("short",)),
        "door_key": World(_grid("DoorKey-6x6"), "S1xR2", (0,)),
        "plane": World(_plane, "R2", (), ("folded",)),
        "two_discs": World(lambda: _discs(2), "R4", (), ("R2",)),
        "prism": World(lambda: rotations.solid_log("prism", 200, 0), "auto", (), ("unmapped",)),
        "cube": World(_body("cube", 12, 13, 14, 19, 20), "auto", (), ("T2xR4",)),
        "parking": World(_body("parking", 0, 1), "auto", (), ("S1xR1",)),
        "new_rooms": World(
            _layouts(lambda: scene_worlds.Grid("SimpleCrossingS9N2", "grid"), 15_000),
            "auto",
            (),
            ("S1xR2",),
        ),
        "lava_gap": World(_own_view("LavaGapS7"), "auto", (0,), memory="auto"),
        "rush_hour": World(lambda: _objects("rush_hour"), None, (), ("brief",)),
        "beacons": World(beacons, "auto", memory="auto", is_real=True),
        "real_pendulum": World(
            lambda: _with_state(bodies.joined(bodies.pendulum_runs()), (1,)), "auto", is_real=True
        ),
    },
}


def first_rows(data: gwm.Transitions, count: int) -> gwm.Transitions:
    columns = ("action", "obs_index", "next_index", "episode", "terminal", "scene", "dt")
    kept = {name: x[:count] for name in columns if (x := getattr(data, name)) is not None}
    return data.replace(**kept)


def _positions(data: gwm.Transitions) -> gwm.Transitions:
    """Pendulum's cosine and sine, or CartPole's place and angle."""
    frames = data.frames[:]
    return data.replace(frames=frames[:, :2] if frames.shape[1] == 3 else frames[:, ::2])


def _doubled_angle(obs: Any) -> Any:
    return jnp.column_stack([obs[:, 0] ** 2 - obs[:, 1] ** 2, 2 * obs[:, 0] * obs[:, 1]])


def _mirrored(obs: Any) -> Any:
    return jnp.column_stack([jnp.abs(obs[:, 0]), obs[:, 1]])


class Fault(NamedTuple):
    spoil: Callable[[gwm.Transitions], gwm.Transitions] = lambda data: data
    settings: dict[str, Any] = {}  # noqa: RUF012
    has_wrong_actions: bool = False  # so that no model of them is right, whatever its encoder


FAULTS = {
    "sound": Fault(),
    "shuffled": Fault(
        lambda data: data.replace(action=np.random.default_rng(0).permutation(data.action)),
        {},
        True,
    ),
    "late": Fault(lambda data: data.replace(action=np.roll(data.action, 1, axis=0)), {}, True),
    "little": Fault(lambda data: first_rows(data, len(data) // 50)),
    "hidden": Fault(_positions),
    "short": Fault(settings={"steps": 20, "config": {"spectral_steps": 5}}),
    "brief": Fault(settings={"steps": 20, "config": {"slot_steps": 20}}),
    "unstarted": Fault(settings={"config": {"spectral_steps": 0}}),
    "unmapped": Fault(settings={"latent": "SO3", "config": {"loop_closure": False}}),
    "wound": Fault(settings={"encoder": gwm.methods.Frozen(_doubled_angle)}),
    "folded": Fault(settings={"encoder": gwm.methods.Frozen(_mirrored)}),
}
