"""HOWM (Zhao et al. 2022) and its baselines: a slot for each object."""

from gwm_jax.methods.objects import method

METHODS = {
    "howm": method.Howm(),
    "cswm_n": method.CswmN(),
    "cswm_k": method.CswmK(),
    "cswm_k_copied": method.CswmKCopied(),
    "cwm_n": method.CwmN(),
    "monet_bm": method.MonetBm(),
}
