import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.stacking import stack_frames


def test_stacks_never_span_a_reset():
    obs = np.array([[1], [2], [3], [7]])
    data = gwm.Transitions(obs=obs, next_obs=obs + 1, action=[0] * 4, state=obs, next_state=obs + 1)
    stacked = stack_frames(data, 3)
    assert stacked.obs.tolist() == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [7, 7, 7]]
    assert stacked.next_obs.tolist() == [[1, 1, 2], [1, 2, 3], [2, 3, 4], [7, 7, 8]]
    np.testing.assert_array_equal(stacked.state[stacked.obs_index], obs)
    with pytest.raises(gwm.InputError, match="in order"):
        stack_frames(gwm.Transitions(obs=obs, next_obs=-obs, action=[0] * 4), 2)


def test_scene_actions_number_objects_by_rank():
    obs = np.zeros((4, 1))
    data = gwm.Transitions(obs=obs, next_obs=obs, action=[29, 10, 31, 37], scene=[0, 0, 1, 1])
    assert gwm.methods.named("cswm_k").preprocess(data).action.tolist() == [5, 2, 3, 5]
