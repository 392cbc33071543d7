"""Scenes from above: one body, whose step depends only on the scene around it, as it sees that."""

from gwm_jax.methods.scene.method import SceneMethod

METHODS = {"scene": SceneMethod()}
