import numpy as np
import pytest

import gwm_jax as gwm
from gwm_jax.data.dataset import index
from gwm_jax.data.splits import draw_split, infer_kind


def walk(episodes, length=20):
    frames = np.random.default_rng(0).normal(size=(episodes, length + 1, 3))
    return gwm.Transitions(
        obs=frames[:, :-1].reshape(-1, 3),
        next_obs=frames[:, 1:].reshape(-1, 3),
        action=np.arange(episodes * length) % 2,
        episode=np.repeat(np.arange(episodes), length),
    )


def test_repeating_states_hold_out_whole_pairs_even_with_episodes():
    data = index(gwm.World("torus", transitions=2000).collect())
    assert data.episode is not None
    assert infer_kind(data) == "pairs"
    split = draw_split(data, "pairs", 0.1, seed=0)
    train, test = ({(data.source[r], data.action[r]) for r in rows} for rows in split[:2])
    assert (len(train), len(test), train & test) == (45, 5, set())


def test_new_states_hold_out_episodes_or_the_end_of_each_run():
    data = index(walk(20))
    assert infer_kind(data) == "episodes"
    train, test = (set(data.episode[rows]) for rows in draw_split(data, "episodes", 0.2, 0)[:2])
    assert (len(train), len(test), train & test) == (16, 4, set())
    assert infer_kind(long := index(walk(2, 200))) == "tail"
    assert draw_split(long, "tail", 0.1, 0).test.tolist() == [*range(180, 200), *range(380, 400)]
    assert len(draw_split(long, "tail", 0, 0).train) == 400
    assert infer_kind(index(walk(20).replace(episode=None))) == "time"


def test_each_seed_has_its_own_split_and_zero_holds_out_nothing():
    data = index(walk(20))
    first, again, second = (draw_split(data, "episodes", 0.2, s).test.tolist() for s in (0, 0, 1))
    assert first == again != second
    assert len(draw_split(data, "episodes", 0, 0).train) == len(data)


def test_runs_cross_neither_resets_nor_held_out_rows():
    data = index(walk(2, length=5))
    assert data.run_starts(np.arange(10), 3).tolist() == [0, 1, 2, 5, 6, 7]
    assert data.run_starts(np.delete(np.arange(10), 6), 3).tolist() == [0, 1, 2, 7]


def test_a_growing_split_keeps_each_pair_on_its_side():
    short, long = (index(gwm.World("torus", transitions=n).collect()) for n in (60, 600))
    before, after = (draw_split(d, "pairs", 0.3, 0, growing=True).test for d in (short, long))
    assert len(before) > 0
    assert before.tolist() == after[after < 60].tolist()


@pytest.mark.parametrize("kind", ["episodes", "time"])
def test_a_held_out_copy_of_a_training_row_is_left_unscored(kind):
    once = walk(10)
    twice = {name: np.concatenate([x, x]) for name, x in once.arrays().items()}
    data = index(gwm.Transitions(**twice | {"episode": np.repeat(np.arange(20), 20)}))
    for seed in range(3):
        train, test, copies = draw_split(data, kind, 0.5, seed)
        assert not set(train % 200) & set(test % 200)
        assert copies == 400 - len(train) - len(test) > 0


def test_the_same_step_by_another_action_is_no_copy():
    obs = np.tile(np.arange(10.0), 2)[:, None]
    steps = {"obs": obs, "next_obs": obs + 0.5, "action": np.arange(20.0)[:, None]}
    data = index(gwm.Transitions(**steps, episode=np.arange(20)))
    assert draw_split(data, "episodes", 0.5, 0).copies == 0


def test_impossible_splits_are_refused(lattice):
    data = index(gwm.Transitions(**lattice([3])))
    with pytest.raises(gwm.InputError, match="needs the array 'episode'"):
        draw_split(data, "episodes", 0.2, 0)
    with pytest.raises(gwm.InputError, match="leaves none"):
        draw_split(data, "pairs", 0.9, 0)
