"""Policies, the planners that make them, and tasks to score them on."""

from gwm_jax.control.mpc import MPC
from gwm_jax.control.policy import Planner, Policy
from gwm_jax.control.scoring import score
from gwm_jax.control.value_iteration import ValueIteration
from gwm_jax.envs.tasks import Task, Trial, task_of

__all__ = ["MPC", "Planner", "Policy", "Task", "Trial", "ValueIteration", "score", "task_of"]
