import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.evaluation import probes, structure

RNG = np.random.default_rng(0)
A, B, X = RNG.uniform(-np.pi, np.pi, (3, 500))


def probe(latent, z, **state):
    true = np.column_stack([*state.values()])
    group = gwm.groups.parse(latent)
    return probes.probe(group, np.column_stack(z), true, np.arange(500), list(state))


def follows(found):
    return {each["column"]: each["factor"] for each in found["follows"]}


def test_each_factor_is_named_whatever_its_sign_offset_and_unit():
    found = probe("S1xR1", [1 - A, 3 - 2 * X], x=X, other=B, yaw=np.degrees(A))
    assert follows(found) == {"yaw": "circle 0", "x": "R1"}
    assert found["heading_error"] == pytest.approx(0, abs=1e-3)


def test_circles_may_be_mixed():
    found = probe("T2", [A, A + B], shoulder=A, elbow=B)
    assert follows(found) == {"shoulder": "circle 0", "elbow": "circle 0 − circle 1"}
    assert found["heading_error"] == pytest.approx(0, abs=1e-3)


def test_a_circle_that_follows_nothing_is_not_named():
    found = probe("S1", [X], yaw=A)
    assert found["follows"] == [] and found["heading_error"] > 80


def test_names_come_from_the_log(tmp_path):
    table = np.column_stack([np.cumsum(X), X, A])
    np.savetxt(tmp_path / "log.csv", table, delimiter=",", header="seen,push,yaw", comments="")
    roles = {"obs": "seen", "action": "push", "state": "yaw"}
    data = gwm.load_data(tmp_path / "log.csv", columns=roles, assume={"checks": "off"})
    assert probes.column_names(data, 1) == ["yaw"]


@pytest.mark.parametrize("times", [1, 2, 3])
def test_winding_counts_the_states_that_a_turn_passes(times):
    turn = np.full(7, times * 2 * np.pi / 7)
    assert structure._winding(np.cumsum(turn), turn) == times


@pytest.mark.parametrize("names", [("gt_x", "gt_y"), ("state[0]", "state[1]")])
def test_no_angle_is_invented_for_a_place(names):
    x, y = np.cumsum([X, B], axis=1) / 10
    found = probe("S1xR2", [A, x, X], **dict(zip(names, (x, y), strict=True)))
    assert "heading_error" not in found
    assert found["position_r2"] < 0.9  # y was lost


def test_rows_whose_truth_is_unknown_are_not_scored():
    found = probe("S1xR1", [A, X], yaw=np.where(B > 2, np.nan, A), x=X)
    assert (found["heading_error"], found["position_r2"]) == pytest.approx((0, 1), abs=1e-3)
