"""Where members and batches live: on the devices of one process, or of several."""

import math

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from gwm_jax.errors import InputError
from gwm_jax.training.members import Tree
from gwm_jax.training.phase import Inputs


class Placement:
    """Spreads members evenly over groups of `batch_devices`, with copies as padding."""

    def __init__(self, members: int, batch_devices: int = 1) -> None:
        groups, spare = divmod(jax.device_count(), batch_devices)
        is_alone = jax.process_count() == 1
        if not groups or (spare and not is_alone):
            raise InputError(
                f"batch_devices is {batch_devices}, but JAX has {jax.device_count()} devices. "
                "Choose a divisor of that, or on a CPU set JAX_NUM_CPU_DEVICES."
            )
        each = math.ceil(members / groups)
        groups = math.ceil(members / each) if is_alone else groups  # every process must take part
        devices = np.reshape(jax.devices()[: groups * batch_devices], (groups, batch_devices))
        self.members = members
        self.mesh = jax.sharding.Mesh(devices, ("members", "batch"), (AxisType.Auto,) * 2)
        self._rows = np.arange(each * groups) % members

    def scatter(self, tree: Tree) -> Tree:
        """Puts arrays with a leading axis of members on the devices."""
        return self._put(jax.tree.map(lambda leaf: np.asarray(leaf)[self._rows], tree), "members")

    def gather(self, tree: Tree) -> Tree:
        """The inverse of `scatter`, as NumPy arrays in every process."""
        if jax.process_count() > 1:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(lambda leaf: np.array(leaf)[: self.members], tree)

    def place(self, inputs: Inputs) -> Inputs:
        return Inputs(self._put(inputs.shared), self.scatter(inputs.own))

    def _put(self, tree: Tree, *axes: str) -> Tree:
        sharding = NamedSharding(self.mesh, PartitionSpec(*axes))
        if jax.process_count() == 1:
            return jax.device_put(tree, sharding)
        # Every process has the whole array, and gives its own devices their parts.
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree
        )


def over_devices(rows: jax.Array) -> jax.Array:
    """Has the compiler split the first axis, and the work that follows, over devices.

    The result is the same as on one device, so negatives still come from the whole batch.
    """
    if jax.sharding.get_abstract_mesh().shape.get("batch", 1) == 1:
        return rows
    return jax.lax.with_sharding_constraint(rows, PartitionSpec("batch"))


def is_first_process() -> bool:
    """Whether this is the process that writes."""
    return jax.process_index() == 0


def agreed(opinion: bool) -> bool:
    """The first process's opinion."""
    if jax.process_count() == 1:
        return opinion
    return bool(multihost_utils.broadcast_one_to_all(np.int32(opinion)))
