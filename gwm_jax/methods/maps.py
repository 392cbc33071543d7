"""What the group model keeps of a layout that loop closure made: its extent, and its walls."""

import numpy as np

from gwm_jax.mapping.spectral_init import Layout
from gwm_jax.models import walls
from gwm_jax.models.group_network import GroupNetwork
from gwm_jax.training.phase import Variables


def constants(network: GroupNetwork, layout: Layout) -> Variables:
    """One seed's. In a closed layout a point, its raw form and its features are all the same."""
    space, values = network.space, {}
    if network.has_extent:
        units = {"raw": np.ones(space.raw_size), "features": np.ones(space.feature_size)}
        for unit in units.values():
            unit[np.flatnonzero(layout.is_position)] = max(layout.radius, 1)
        values["extent"] = units
    if network.map_size:
        values["walls"] = walls.constants(network.map_size, space.feature_size, layout)
    return values
