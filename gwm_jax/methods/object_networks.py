"""HOWM and its baselines, as choices of parts for one network."""

import flax.linen as nn

from gwm_jax.config import Config
from gwm_jax.data.formats import ActionFormat, ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.methods.base import Plugins, latent_group
from gwm_jax.models.encoders import Shrink
from gwm_jax.models.objects import baseline_extractors, binding, dynamics, latents
from gwm_jax.models.objects.extractor import Extractor
from gwm_jax.models.objects.network import ObjectNetwork
from gwm_jax.models.objects.pixel_slots import PixelSlots
from gwm_jax.models.objects.slot_attention import SlotAttention

_EXTRACTORS: dict[str, type[Extractor]] = {
    "pixel_slots": PixelSlots,
    "slot_attention": SlotAttention,
    "feature_maps": baseline_extractors.FeatureMaps,
    "monet": baseline_extractors.Monet,
}
_SIGMA = 0.5  # of C-SWM's energy
_LARGEST_SIDE = 64


def build_network(
    config: Config, observations: ObservationFormat, actions: ActionFormat, plugins: Plugins
) -> ObjectNetwork:
    model, width, norm = config.model, config.step_width, config.layer_norm
    if not observations.is_image or not actions.is_discrete:
        raise InputError(f"The model {model!r} needs images and discrete actions. Use 'group'.")
    if plugins.encoder or config.encoder not in _EXTRACTORS or config.online_rounds:
        raise InputError(
            f"The model {model!r} trains on fixed data, with one of the encoders "
            f"{', '.join(_EXTRACTORS)}."
        )
    codes, per_object = actions.codes(), config.actions_per_object
    library, slot = max(codes) // per_object + 1, latent_group(config, plugins)
    slots = {"howm": config.objects + 1, "cswm_k_copied": config.objects}.get(model, library)
    binder: binding.SlotsChoose | binding.ObjectsChoose | None = None
    if model == "howm" and config.published_binding:
        binder = binding.ObjectsChoose(library, per_object)
    elif model == "howm":
        binder = binding.SlotsChoose(library)
    inverts = isinstance(binder, binding.ObjectsChoose)
    space = latents.MatchedSlots if model == "monet_bm" else latents.AlignedSlots
    # As published, the energy is a mean over rows, which fades as the library grows.
    rows = (library if inverts else slots) if config.preset == "paper" else 1
    is_pretrained, raw_size = config.encoder != "feature_maps", slot.embedded().raw_size
    return ObjectNetwork(
        group=space(slot, (2 * _SIGMA**2 * rows) ** -0.5, inverts),
        shrink=Shrink.to_fit(observations, _LARGEST_SIDE, _LARGEST_SIDE),
        extractor=_EXTRACTORS[config.encoder](slots),
        to_raw=nn.Dense(raw_size) if is_pretrained else dynamics.Block(width, raw_size, norm),
        binder=binder,
        step=(
            dynamics.FlatStep(config.encoder_width, slot.step_size, norm)
            if model == "cwm_n"
            else dynamics.GraphStep(width, slot.step_size, norm, config.edge_actions)
        ),
        action_codes=codes,
        library=library,
        per_object=per_object,
        copies_action=model in ("cswm_k_copied", "monet_bm"),
        is_pretrained=is_pretrained,
    )
