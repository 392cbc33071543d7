"""The `--model` choices. Each is a network, and the phases that train it."""

from gwm_jax.methods import group
from gwm_jax.methods.base import Method

METHODS: dict[str, Method] = {"group": Method(group.build_network, group.plan)}
