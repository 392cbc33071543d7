"""The walls that noisy scans show, from their true poses."""

import math

import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.scans import floor_plan
from gwm_jax.mapping.scans.scanner import Scanner
from gwm_jax.mapping.scans.survey import ScanSurvey


@pytest.mark.parametrize("scans", [1000, 4000])
def test_walls_stay_thin_and_whole_however_many_noisy_scans_saw_them(scans):
    rng = np.random.default_rng(0)
    with gwm.World("lidar", plan=1, twins=True, noise=0.02).make() as env:
        seen = [env.reset(seed=int(seed)) for seed in rng.integers(2**30, size=scans)]
        start, end = env.unwrapped.walls.T
    ranges, poses = np.array([obs for obs, _ in seen]), np.array([x["state"] for _, x in seen])
    scanner = Scanner.of(ranges)._replace(spacing=math.tau / 36)
    placed = Candidate("scans", gwm.groups.SE2(), poses, np.zeros((2, 3)), np.ones(scans, bool))
    survey = ScanSurvey(scanner, ranges, placed, np.zeros((2, 0), int))

    surface = floor_plan.of(survey, floor_plan.side_of(survey)).surface
    points = scanner.unit * surface[surface.any(axis=1), :2] @ [[1], [1j]]
    on_walls = start + (end - start) * ((points - start) / (end - start)).real.clip(0, 1)
    assert np.mean(np.abs(points - on_walls).min(axis=1) < 0.06) > 0.97
    middles = (start + end)[:4] / 2
    assert np.abs(points - middles).min(axis=0).max() < 0.1
