"""Bayes filters on a group, for hidden speeds, views that recur and range scans."""

from gwm_jax.methods.belief import method

METHODS = {"belief": method.BeliefMethod()}
