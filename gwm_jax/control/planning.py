"""`planner`: reaching any goal with a trained model and no reward."""

import dataclasses

from gwm_jax.control.mpc import MPC
from gwm_jax.control.policy import Planner, Policy
from gwm_jax.data import Transitions
from gwm_jax.errors import InputError
from gwm_jax.evaluation.nearest import as_seen
from gwm_jax.models.world_model import WorldModel


def planner(
    model: WorldModel,
    data: Transitions,
    *,
    horizon: int | None = None,
    using: Planner | None = None,
) -> Policy:
    """A policy that heads for any goal, given as an observation or a `control.Goal`.

    The model's method chooses the planner. For the group model, that is `control.CostToGo`.

    Args:
        model: any trained model.
        data: transitions of the same world. They supply states, actions and outcomes.
        horizon: the steps that model-predictive control looks ahead. Giving it selects that method.
        using: another planner, such as your own.

    Example:
        >>> import jax, gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> policy = gwm.planner(gwm.train(data, "S1", steps=50).model(), data)
        >>> bool(policy(jax.random.key(0), data.obs[0], data.next_obs[0]) == data.action[0])
        True
    """
    if using is not None and (horizon is not None or not isinstance(using, Planner)):
        raise InputError(
            "Give `using` a Planner, such as gwm.control.MPC(horizon=5), and no horizon."
        )
    (model, seen), chosen = as_seen(model, data), using or model.planner
    if horizon is not None:
        chosen = dataclasses.replace(chosen if isinstance(chosen, MPC) else MPC(), horizon=horizon)
    return chosen.policy(model, seen)
