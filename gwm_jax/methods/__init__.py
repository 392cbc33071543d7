"""The `--model` choices. Each is a network, and the phases that train it."""

from gwm_jax.config import OBJECT_MODELS
from gwm_jax.methods import baselines, group, object_networks, objects
from gwm_jax.methods.base import Method

METHODS: dict[str, Method] = {
    **dict.fromkeys(("group", "flat"), Method(group.build_network, group.plan)),
    **dict.fromkeys(("prae", "quessard"), Method(baselines.build_network, baselines.plan)),
    **dict.fromkeys(OBJECT_MODELS, Method(object_networks.build_network, objects.plan)),
}
