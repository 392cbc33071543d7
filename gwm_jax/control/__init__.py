"""Policies, the planners that make them, and tasks to score them on."""

from gwm_jax.control.batches import StableWorldModelPolicy
from gwm_jax.control.cost_to_go import CostToGo
from gwm_jax.control.goals import Goal
from gwm_jax.control.learned import LearnedPolicy
from gwm_jax.control.mpc import MPC
from gwm_jax.control.policy import Planner, Policy
from gwm_jax.control.scoring import score
from gwm_jax.control.value_iteration import ValueIteration
from gwm_jax.envs.task import Task, Trial
from gwm_jax.envs.tasks import task_of

__all__ = [
    "MPC",
    "CostToGo",
    "Goal",
    "LearnedPolicy",
    "Planner",
    "Policy",
    "StableWorldModelPolicy",
    "Task",
    "Trial",
    "ValueIteration",
    "score",
    "task_of",
]
