import os

import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.dataset import index


def test_both_layouts_hold_the_same_transitions(tmp_path, lattice):
    pairs = lattice([4, 3])
    frames, rows = np.unique(
        np.vstack([pairs["obs"], pairs["next_obs"]]), axis=0, return_inverse=True
    )
    indices = dict(zip(("obs_index", "next_index"), rows.reshape(2, -1), strict=True))
    prints = set()
    for name, arrays in enumerate([pairs, {"frames": frames, "action": pairs["action"]} | indices]):
        gwm.save_data(gwm.Transitions(**arrays), tmp_path / f"{name}.npz")
        assert set(np.load(tmp_path / f"{name}.npz")) == set(arrays)
        data = gwm.load_data(tmp_path / f"{name}.npz")
        np.testing.assert_array_equal(data.next_obs, pairs["next_obs"])
        prints.add(index(data).fingerprint)
    assert len(prints) == 1


def test_saving_never_overwrites(tmp_path, lattice):
    (tmp_path / "mine.npz").write_text("precious")
    with pytest.raises(gwm.InputError, match="already exists"):
        gwm.save_data(gwm.Transitions(**lattice([3])), tmp_path / "mine.npz")
    assert (tmp_path / "mine.npz").read_text() == "precious"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a["obs"].__setitem__((2, 0), np.nan), "'obs' has NaN or infinity in row 2"),
        (lambda a: a.update(reward=[0, np.inf, 0, 0]), "'reward' has NaN or infinity in row 1"),
        (lambda a: a.update(next_obs=a["obs"][:3]), "'next_obs' has 3 rows"),
        (lambda a: a.update(next_obs=a["obs"][:, :2]), "store both alike"),
        (lambda a: a.pop("action"), "no 'action'"),
        (lambda a: a.update(obs=np.array([{}] * 4)), "'obs'.*pickled objects are never loaded"),
        (lambda a: a.update(reward=list("abcd")), "'reward'.*(<U1|text)"),
        (lambda a: a.update({k: v[:0] for k, v in a.items()}), "at least one row"),
    ],
)
def test_bad_arrays_are_named(tmp_path, lattice, change, message):
    arrays = lattice([4])
    change(arrays)
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(gwm.InputError, match=message):
        gwm.load_data(tmp_path / "bad.npz")


@pytest.mark.parametrize("kept", [0, 0.5])
def test_empty_and_truncated_files(tmp_path, lattice, kept):
    path = tmp_path / "cut.npz"
    np.savez(path, **lattice([4]))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(gwm.InputError, match="empty, cut short"):
        gwm.load_data(path)


def test_size_is_checked_before_loading(tmp_path, lattice, monkeypatch):
    np.savez_compressed(tmp_path / "big.npz", **lattice([40]))
    monkeypatch.setattr("gwm_jax.data.limits.MAX_BYTES", 10_000)
    monkeypatch.setattr(np.lib.format, "read_array", None)
    with pytest.raises(gwm.InputError, match="over the limit"):
        gwm.load_data(tmp_path / "big.npz")


@pytest.fixture
def pictures(tmp_path, monkeypatch):
    """The arrays of an .npz that counts as too large to hold."""
    rng, rows = np.random.default_rng(0), np.arange(60)
    frames = rng.integers(256, size=(61, 16, 16, 3), dtype=np.uint8)
    monkeypatch.setattr("gwm_jax.data.layouts.assembly._SMALL_BYTES", 1000)
    monkeypatch.setattr("gwm_jax.data.limits.MAX_BYTES", frames.nbytes // 2)
    arrays = {"action": rows % 2, "frames": frames, "obs_index": rows, "next_index": rows + 1}
    np.savez(tmp_path / "large.npz", **arrays)
    return arrays


@pytest.mark.parametrize("order", "CF")
def test_the_pictures_of_a_large_npz_stay_on_disk(tmp_path, pictures, order):
    np.savez(tmp_path / "large.npz", **{n: np.asarray(x, order=order) for n, x in pictures.items()})
    data = gwm.load_data(tmp_path / "large.npz", assume={"checks": "off"})
    (tmp_path / "large.npz").unlink()
    assert not isinstance(data.frames, np.ndarray)
    np.testing.assert_array_equal(data.next_obs, pictures["frames"][1:])


def test_one_that_is_damaged_is_refused(tmp_path, pictures):
    content = bytearray((path := tmp_path / "large.npz").read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(gwm.InputError, match="CRC"):
        gwm.load_data(path, assume={"checks": "off"})


def test_one_that_is_saved_over_is_not_read_on(tmp_path, pictures):
    os.utime(path := tmp_path / "large.npz", (0, 0))
    data = gwm.load_data(path, assume={"checks": "off"})
    np.savez(path, **pictures | {"frames": pictures["frames"][::-1]})
    with pytest.raises(gwm.InputError, match="changed after it was loaded"):
        data.frames[:5]


def test_what_is_saved_can_be_loaded_however_large(tmp_path, pictures):
    data = gwm.load_data(tmp_path / "large.npz", assume={"checks": "off"})
    gwm.save_data(data, tmp_path / "copy.npz")
    again = gwm.load_data(tmp_path / "copy.npz", assume={"checks": "off"})
    np.testing.assert_array_equal(again.frames[:], pictures["frames"])
