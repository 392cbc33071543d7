"""The encoder that suits a log's observations."""

from gwm_jax.data import scans, tiles
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.splits import infer_kind
from gwm_jax.methods.survey import Choice
from gwm_jax.nets.encoders import SCAN_ENCODERS, Encoder
from gwm_jax.settings import Flat

_FEW_FEATURES = 64  # entries of an observation, up to which the narrowest encoder will do
_WIDE = 128
_SCAN_WIDTH = 256  # every room and doorway is a case of its own
_SMALL_AGENT_SIDE = 64  # pixels
_KEYPOINT_SIDE = 32  # pixels


def suited_encoder(data: Dataset, chosen: Flat, has_map: bool = True) -> Choice:
    """The encoders that only memorise places are for an encoder that is fitted to a map."""
    observations, named = data.observations, chosen.get("encoder")
    if has_map and data.is_lattice:
        if named in (None, "tiles") and (side := tiles.side_of(data)):
            settings = {"encoder": "tiles", "encoder_width": _WIDE, "tile": side}
            return Choice(settings, "The observations are grids of a few kinds of tile.")
        if named in (None, "pixels") and observations.is_image:
            sides = dict.fromkeys(("image_height", "image_width"), _SMALL_AGENT_SIDE)
            settings = {"encoder": "pixels", "encoder_width": _WIDE, **sides}
            return Choice(settings, "The same pictures recur, and a few pixels tell them apart.")
    elif has_map and (name := named or _scan_kind(data)) in SCAN_ENCODERS:
        settings = {"encoder": name, "encoder_width": _SCAN_WIDTH}
        return Choice(settings, "The observations are range scans.")
    if named == "keypoints":
        sides = dict.fromkeys(("image_height", "image_width"), _KEYPOINT_SIDE)
        return Choice({"encoder_width": _WIDE, **sides}, "Keypoints need square pixels.")
    if observations.has_pixels:
        return Choice(
            {"encoder": "strips", "encoder_width": _WIDE}, "The observations have pixels."
        )
    if infer_kind(data) == "pairs" and observations.size <= _FEW_FEATURES:
        return Choice({"encoder_width": Encoder.width}, "A few short vectors recur.")
    return Choice({"encoder_width": _WIDE}, "The observations are long vectors, or never repeat.")


def _scan_kind(data: Dataset) -> str | None:
    observations, states = data.observations, data.states()
    if observations.has_pixels or observations.categories:
        return None
    found = scans.kind_of(data.frames[states[:: 1 + len(states) // scans.SAMPLE]])
    return "fan" if found and observations.stack > 1 else found
