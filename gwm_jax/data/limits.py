"""How much of a data set may be held in memory."""

from gwm_jax.errors import InputError

MAX_BYTES = 8 * 2**30
MAX_FRAME_BYTES = 64 * 2**20


def require_size(size: int, what: object = "It") -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{what} unpacks to {size / 2**30:.1f} GiB, over the limit of "
            f"{MAX_BYTES / 2**30:.0f} GiB. Store it as a folder of .npy files, which stays on disk."
        )


def require_frame_size(size: int, what: object) -> None:
    if size > MAX_FRAME_BYTES:
        raise InputError(
            f"One row of {what} takes {size / 2**20:.0f} MiB, over the limit of "
            f"{MAX_FRAME_BYTES / 2**20:.0f} MiB for an observation. Make it smaller."
        )
