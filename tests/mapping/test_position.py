import numpy as np

import gwm_jax as gwm
from gwm_jax.data.dataset import index, preprocessed_copy
from gwm_jax.mapping import choice
from gwm_jax.methods.group import spectral_init


def test_a_poses_plane_has_the_handedness_of_its_heading():
    data, group = index(gwm.World("minigrid").collect()), gwm.groups.SE2()
    table, moves = preprocessed_copy(data, np.asarray), np.ones((2, 3), bool)
    rows = np.arange(len(data))
    found = spectral_init.by_map(choice.of_rows(table, rows), group, rows, moves, False, False)
    pose = group.exp(found.place)
    is_forward = (table.action == 0) & (table.source != table.target)
    before, after = pose[table.source[is_forward]], pose[table.target[is_forward]]
    seen_from_the_body = group.compose(group.inverse(before), after)
    assert found.is_fitted.all()
    assert np.ptp(seen_from_the_body, axis=0).max() < 0.1 * np.abs(seen_from_the_body).max()
