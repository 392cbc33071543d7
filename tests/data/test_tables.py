"""CSV, TSV and Parquet, as a robot or a spreadsheet leaves them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import gwm_jax as gwm
from gwm_jax.cli import main, process
from tests.data import worlds

((PLACE, MOVE),) = worlds.episodes([60])
ROWS = np.column_stack([np.arange(60) / 4, PLACE[:-1], MOVE]).astype(float).round(4)
CLEAN = "time,x,y,action_x,action_y\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)


@pytest.fixture
def load(tmp_path):
    def read(text, name="log.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return gwm.load_data(tmp_path / name, **options)

    return read


def with_line(number, line):
    lines = CLEAN.splitlines()
    return "\n".join([*lines[:number], line, *lines[number:]])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("time", "Time (s)").replace("action_", "Action "),
        CLEAN.upper(),
        "\ufeff" + CLEAN,
        "Run 3, in the flat\n\n" + CLEAN,
        "Robot log,,,,\n,,,,\n" + CLEAN,
        with_line(9, ",,,,") + "\n\n  \n",
    ],
    ids=range(13),
)
def test_a_file_as_people_save_it_is_read_as_a_clean_one(load, text):
    data = load(text)
    np.testing.assert_equal((data.obs, data.next_obs), (ROWS[:-1, 1:3], ROWS[1:, 1:3]))
    np.testing.assert_equal((data.action, data.dt), (ROWS[:-1, 3:], np.full(59, 0.25)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "no header"),
        ("", "no header"),
        (CLEAN.replace(".", ","), "Expected 5 columns, got 10"),
        (CLEAN.replace("x,y", "x,x", 1), "two columns named 'x'"),
        (CLEAN.replace("action", "push"), "no 'action'. Say what holds it"),
        (with_line(4, "0.6,inf,1,1,1"), "'obs' has NaN or infinity in row 3"),
        (
            with_line(4, "0.6,3 m,1,1,1"),
            "'x' in .* has '3 m' in data row 4, which is not a plain number",
        ),
        (with_line(61, "Total,1,1,1,1"), "'time' in .* has 'Total'"),
        ("x;action\n" + "1,250;1\n2,500;1\n", "decimal comma or a thousands separator"),
        ("\n".join(CLEAN.splitlines()[:1] + CLEAN.splitlines()[:0:-1]), "Time runs backwards"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_named(load, text, message):
    with pytest.raises(gwm.InputError, match=message):
        load(text)


def test_another_encoding_is_named(load):
    with pytest.raises(gwm.InputError, match="not UTF-8"):
        load(CLEAN, encoding="utf-16")


def test_columns_give_the_roles(load):
    text = CLEAN.replace("time,x,y,action_x,action_y", "clock,r[0],gt_y,v,w")
    data = load(text, columns={"obs": "r[*", "action": "w,V", "time": "clock", "state": "gt_*"})
    np.testing.assert_equal((data.obs, data.action), (ROWS[:-1, [1]], ROWS[:-1, [4, 3]]))
    np.testing.assert_equal(data.state.ravel(), ROWS[:, 2])
    with pytest.raises(gwm.InputError, match=r"holds clock.*matches 'lidar\*'"):
        load(text, columns={"obs": "lidar*"})


def test_words_for_actions_and_episodes_are_numbered(load):
    data = load("run,cell,action\na,0,Up\na,1,down\na,0,up\nb,5,up\nb,6,up\n")
    assert (data.obs.ravel().tolist(), data.action.tolist()) == ([0, 1, 5], [1, 0, 1])


def test_a_long_gap_cuts_the_episode_and_dates_are_times(tmp_path, caplog):
    steps = np.where(np.arange(60) == 30, 9000, np.random.default_rng(0).integers(80, 120, 60))
    stamps = np.datetime64("2026-03-01T12:00", "ms") + np.cumsum(steps)
    table = {"timestamp": stamps, "obs": PLACE[:-1].tolist(), "action": MOVE.tolist()}
    pyarrow.parquet.write_table(pa.table(table), tmp_path / "log.parquet")
    data = gwm.load_data(tmp_path / "log.parquet")
    np.testing.assert_allclose(data.dt, np.delete(steps[1:], 29) / 1000)
    np.testing.assert_array_equal(data.next_obs, np.delete(PLACE[1:-1], 29, axis=0))
    assert data.episode.tolist() == [0] * 29 + [1] * 29
    assert "Left out 1 step across a gap in time" in caplog.text


def test_inspect_says_what_was_read(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(process, "configure_logging", lambda: None)
    lines = CLEAN.replace("action_x,action_y", "v,w").splitlines()
    (tmp_path / "log.csv").write_text("\n".join([*lines[:8], *lines[7:]]))
    assert main.main(["inspect", f"--data={tmp_path}/log.csv", "--columns=obs=x,action=v,w"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for fact in (
        "Layout a stream of steps",
        "obs = x; action = v, w; time Transitions",
        "59, in 1 episode",
        "shape (1,)",
        "continuous, 2 dimensions, as rates over steps of 0.25",
        "Ignored y",
        "Mended Left out 1 row that the next row repeats.",
    ):
        assert fact in printed
