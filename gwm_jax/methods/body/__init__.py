"""Bodies from their state: the pose is read off the columns, and only its step is learned."""

from gwm_jax.methods.body.method import BodyMethod

METHODS = {"body": BodyMethod()}
