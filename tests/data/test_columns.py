"""Which of a table's columns are the state, and how another table is read to match a run."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import gwm_jax as gwm
from gwm_jax.cli import main, process
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.data.matching import matched
from tests.data import worlds

COUNT = 300
RNG = np.random.default_rng(0)
SPEED = RNG.uniform(-1, 1, (COUNT, 2)).round(2)
TIME = np.arange(COUNT) / 4
PLACE = (np.cumsum(SPEED, axis=0) - SPEED) / 4
X, Y = PLACE.T
COMMANDS = {"vx": SPEED[:, 0], "vy": SPEED[:, 1]}
ACTION = {"action": "vx,vy"}


def write(path, **columns):
    rows = zip(*columns.values(), strict=True)
    path.write_text("\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]))
    return path


@pytest.fixture
def load(tmp_path):
    def read(roles=ACTION, **columns):
        return gwm.load_data(write(tmp_path / "log.csv", **COMMANDS | columns), columns=roles)

    return read


def assert_is_the_walk(data, count=COUNT - 1):
    np.testing.assert_allclose(data.next_obs - data.obs, data.action / 4, atol=1e-6)
    assert len(data) == count


@pytest.mark.parametrize(
    "name", ["# time", "%time", "timestamp_ns", "header.stamp", "simTime", "elapsed", "tick"]
)
def test_a_clock_is_the_time_in_its_own_unit(load, name):
    data = load(**{name: 1_700_000_000 * 10**9 + 250_000_000 * np.arange(COUNT)}, x=X, y=Y)
    assert_is_the_walk(data)
    assert set(data.dt) == {250e6}


def test_a_stamp_in_two_columns_and_a_time_of_day_are_seconds(load):
    stamp = {"stamp.sec": 1_700_000_000 + TIME // 1, "stamp.nanosec": TIME % 1 * 1e9}
    written = [f"14:{t // 60:02.0f}:{t % 60:05.2f}" for t in TIME]
    for data in (load(**stamp, x=X, y=Y), load(time=written, x=X, y=Y)):
        assert_is_the_walk(data)
        assert set(data.dt) == {0.25}


@pytest.mark.parametrize(
    "column",
    [
        {"n": np.arange(COUNT)},
        {"k": np.arange(COUNT) % 50},
        {"battery": (100 - TIME / 20).round()},
        {"cell_v": 12.6 - TIME**2 / 5000 + RNG.normal(0, 0.002, COUNT)},
        {"image_id": np.arange(COUNT)},
        {"image": [f"left/{n}.png" for n in range(COUNT)]},
        {"obs_time": TIME},
    ],
    ids=lambda column: next(iter(column)),
)
def test_what_only_follows_time_is_no_state(load, column):
    assert_is_the_walk(load(time=TIME, a=X, b=Y, **column))


def test_a_body_that_drives_one_way_is_state(load):
    forward = RNG.uniform(0.5, 1, COUNT)
    travelled, heading = np.cumsum(forward) - forward, np.sin(TIME / 3) / 2
    assert load(a=travelled, b=Y, vx=forward).obs.shape[1] == 2
    assert load(a=np.cumsum(np.cos(heading)), b=heading).obs.shape[1] == 2
    assert load(x=TIME, b=Y).obs.shape[1] == 2
    assert load(ACTION | {"obs": "n,b"}, n=np.arange(COUNT), b=Y).obs.shape[1] == 2
    with pytest.raises(gwm.InputError, match=r"'a' goes steadily one way.*--columns=obs="):
        load({"action": "vx"}, a=TIME, b=np.sin(7 * TIME), vx=0 * TIME + 1, vy=0 * TIME)


@pytest.mark.parametrize(
    "name", ["x_true", "x_gt", "ground_truth_x", "gtX", "obs_gt_x", "pose/gt/x"]
)
def test_the_truth_is_never_observed(load, name):
    data = load(a=X, b=Y, **{name: 2 * X}, true_y=2 * Y)
    assert_is_the_walk(data)
    np.testing.assert_allclose(data.state, 2 * PLACE)
    assert_is_the_walk(load(ACTION | {"state": "true_y"}, a=X, b=Y, **{name: 2 * X}, true_y=2 * Y))


def test_one_sensor_named_like_the_observation_hides_no_other(load):
    with pytest.raises(gwm.InputError, match="may be obs_distance alone, or x, y too"):
        load(x=X, y=Y, obs_distance=X**2)
    assert_is_the_walk(load(obs_0=X, obs_1=Y, value=X**2))


@pytest.mark.parametrize("form", ['"{:,.4f}"', "{:.4f} m", "{:.4f}°", "{:+.4f}", '"{:_.4f}"'])
def test_numbers_as_people_write_them(load, form):
    data = load(x=[form.format(x + 1000).replace("_", " ") for x in X], y=Y)
    np.testing.assert_allclose(data.obs, np.add(PLACE[:-1], [1000, 0]))


def test_two_units_in_one_column_are_refused(load):
    with pytest.raises(gwm.InputError, match=r"'x' in .* has '.* m' in data row 1.*one unit"):
        load(x=[f"{x:.2f} {'cm' if n % 2 else 'm'}" for n, x in enumerate(X)], y=Y)


@pytest.mark.parametrize(
    "form",
    ['"[{}, {}]"', "[{} {}]", '"({}, {})"', '"array([{}, {}], dtype=float32)"', "{} {}"],
)
def test_a_list_in_a_cell_is_a_vector(tmp_path, form):
    cells = {name: [form.format(*row) for row in x] for name, x in (("a", PLACE), ("b", SPEED))}
    assert_is_the_walk(gwm.load_data(write(tmp_path / "a.csv", obs=cells["a"], action=cells["b"])))


@pytest.mark.parametrize("mark", ["", "-", "NaN", "n/a"])
def test_no_step_is_made_from_a_missing_reading(load, mark):
    def lacking(values, *rows):
        return [mark if row in rows else value for row, value in enumerate(values)]

    data = load(x=lacking(X, 7, 100, 101), y=Y, vx=lacking(SPEED[:, 0], 50), gt_x=lacking(X, 20))
    assert_is_the_walk(data, COUNT - 1 - 2 - 3 - 1)
    assert np.isnan(data.state).sum() == 1


@pytest.mark.parametrize("delay", [-0.01, 0.01])
def test_each_reading_makes_a_step_with_the_command_that_held(tmp_path, delay):
    """Three topics, one after another: commands twice a step, `y` three times, and `x` once."""
    rows = [
        f"{t + delay + at},{a},{b},,"
        for t, (a, b) in zip(TIME, SPEED, strict=True)
        for at in (0, 0.125)
    ]
    rows += [f"{t - at},,,,{y + at}" for t, y in zip(TIME, Y, strict=True) for at in (0.2, 0.1, 0)]
    rows += [f"{t},,,{x}," for t, x in zip(TIME, X, strict=True)]
    (tmp_path / "bag.csv").write_text("\n".join(["time,vx,vy,x,y", *rows]))
    data = gwm.load_data(tmp_path / "bag.csv", columns=ACTION)
    assert_is_the_walk(data)
    assert set(data.dt) == {0.25}


def test_a_command_holds_until_the_next_and_a_step_takes_their_mean(tmp_path):
    rows = "0,2,0", "1,,2", "2,,4", "2.5,-1,", "3,,4.5", "4,,3.5"
    (tmp_path / "log.csv").write_text(
        "\n".join(["time,action,x", *rows]).replace("0,2,0", "0,2.1,0")
    )
    data = gwm.load_data(tmp_path / "log.csv")
    np.testing.assert_allclose(data.action, [2.1, 2.1, 0.55, -1])


@pytest.mark.parametrize("moved", [(10, 11), (0, 1), (40, 44), (200, 150), (298, 299)])
def test_no_step_is_made_from_a_row_out_of_order(load, moved):
    order = np.insert(np.delete(np.arange(COUNT), moved[0]), moved[1], moved[0])
    columns = {"time": TIME, "x": X, "y": Y} | COMMANDS
    data = load(**{name: values[order] for name, values in columns.items()})
    assert_is_the_walk(data, len(data))
    assert len(data) >= COUNT - 6


def test_a_repeated_stamp_gives_no_step_a_wrong_duration(load):
    data = load(time=np.where(np.arange(COUNT) % 30 == 5, TIME - 0.25, TIME), x=X, y=Y)
    assert_is_the_walk(data, COUNT - 1 - 30)
    assert set(data.dt) == {0.25}


def test_a_folder_is_matched_by_name_and_read_whole(tmp_path):
    columns = {"time": TIME, "x": X, "y": Y} | COMMANDS
    parts = [{name: x[at : at + 100] for name, x in columns.items()} for at in (0, 100, 200)]
    write(tmp_path / "a.csv", **parts[0])
    write(tmp_path / "b.txt", **dict(reversed(parts[1].items())))
    pyarrow.parquet.write_table(pa.table(parts[2]), tmp_path / "c.parquet")
    (tmp_path / "README.txt").write_text("Three runs of the rover.\n")
    assert_is_the_walk(gwm.load_data(tmp_path, columns=ACTION), COUNT - 3)
    write(
        tmp_path / "b.txt",
        **{name.replace("y", "z") if name == "y" else name: x for name, x in parts[1].items()},
    )
    with pytest.raises(gwm.InputError, match=r"a\.csv has the column 'y', and .*b\.txt has none"):
        gwm.load_data(tmp_path, columns=ACTION)
    for other, why in (("c.csv", "one log twice"), ("d.npz", "cannot be read together")):
        (tmp_path / other).touch()
        with pytest.raises(gwm.InputError, match=why):
            gwm.load_data(tmp_path, columns=ACTION)
        (tmp_path / other).unlink()


def test_text_may_be_compressed_aligned_or_numpys_own(tmp_path):
    table, names = np.column_stack([TIME, PLACE, SPEED]), "time x y vx vy"
    np.savetxt(tmp_path / "a.txt", table, header=names)
    np.savetxt(tmp_path / "b.dat", table, "%12.4f", header="  time    x  y    vx   vy", comments="")
    np.savetxt(tmp_path / "c.csv.gz", table, delimiter=",", header=names.replace(" ", ","))
    assert gzip.decompress((tmp_path / "c.csv.gz").read_bytes()).startswith(b"# time,x")
    for path in tmp_path.iterdir():
        assert_is_the_walk(gwm.load_data(path, columns=ACTION))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mat", b"MATLAB 5.0", "MATLAB file.*loadmat"),
        ("a.bag", b"#ROSBAG V2.0", "ROS bag. Export"),
        ("a.pkl", b"", "never loaded"),
        ("a.log", b"# robot\nODOM 0 0 0\nFLASER 2 1.0 1.0\n", "CARMEN log"),
        ("a.csv", b"x,action,note\n" + b"1,2,ok\n" * 9000 + b"1,2,caf\xe9\n", "Windows-1252"),
        ("a.csv", b"time,x,action\n1/2/26 9:00,1,2\n1/2/26 9:01,3,4\n", "Write times as numbers"),
        ("a.csv", b'obs,action\n"[1, 2]",1\n"[1]",1\n"[1, 2]",1\n', "data row 2 has 1 entries"),
    ],
    ids=range(7),
)
def test_a_refusal_names_the_true_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(gwm.InputError, match=message):
        gwm.load_data(tmp_path / name)


@pytest.mark.parametrize("name", ["time", "time_ms"])
def test_another_logs_times_are_brought_to_the_runs_unit(load, name):
    trained = load(time_s=TIME, x=X, y=Y)
    formats = ObservationFormat.infer(trained), ActionFormat.infer(trained)
    other = matched(load({"action": "vy,vx"}, **{name: 1000 * TIME}, y=Y, z=X**2, x=X), *formats)
    np.testing.assert_equal((other.obs, other.action), (trained.obs, trained.action))
    np.testing.assert_allclose(other.dt, 0.25)
    with pytest.raises(gwm.InputError, match="same unit"):
        matched(load(time=40 * TIME, x=X, y=Y), *formats)
    with pytest.raises(gwm.InputError, match="columns x, y, and this log's is x, z"):
        matched(load(time=TIME, x=X, z=Y), *formats)


def test_a_run_keeps_its_columns_and_words(tmp_path, monkeypatch):
    words = np.array(["north", "east", "south", "west"])
    cells, moves = worlds.grid(np.random.default_rng(0), 200, side=4)
    x, y = cells[:-1].T
    log = write(tmp_path / "a.csv", x=x, y=y, key=words[moves])
    run = gwm.train(
        gwm.load_data(log, columns={"action": "key"}), "R2", steps=2, out=tmp_path / "run"
    )
    write(tmp_path / "b.csv", key=["west", "south", "west"], y=[2, 2, 1], x=[3, 2, 2])
    monkeypatch.setattr(process, "configure_logging", lambda: None)
    monkeypatch.setattr(process, "configure_jax", lambda: None)
    paths = [f"--run={run.path}", f"--data={tmp_path}/b.csv", f"--out={tmp_path}/z.npz"]
    assert main.main(["encode", *paths]) == 0
    with np.load(tmp_path / "z.npz") as written:
        z = run.model().encode(np.array([[3, 2], [2, 2]]))
        np.testing.assert_allclose(
            written["predicted"], run.model().predict(z, np.array([3, 2])), atol=1e-5
        )
    strange = write(tmp_path / "c.csv", x=[1, 1], y=[1, 1], action=["up", "up"])
    with pytest.raises(gwm.InputError, match="never saw the action 'up'"):
        gwm.encode(run.path, gwm.load_data(strange))


@pytest.mark.parametrize(
    ("low", "high", "gain"), [(-255, 255, 1), (1000, 2000, 1), (0, 255, 1), (0, 60, 0)]
)
def test_many_whole_numbers_are_a_throttle_unless_they_have_no_order(low, high, gain):
    action = RNG.integers(low, high + 1, 3000)
    effect = action / high if gain else np.random.default_rng(1).normal(size=high + 1)[action]
    obs = RNG.normal(size=3000)
    data = gwm.Transitions(obs=obs[:, None], action=action, next_obs=(obs + effect)[:, None])
    assert ActionFormat.infer(data).is_discrete == (not gain)
