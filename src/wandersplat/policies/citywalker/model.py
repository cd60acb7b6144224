"""The CityWalker network. Submodule names and shapes are those of the checkpoint `ai4ce/citywalker`."""

import copy
import json
import math
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from wandersplat.utils.errors import InputError, require_extra

with require_extra("models"):
    from transformers import Dinov2Config, Dinov2Model

HUB_REPOSITORY = "ai4ce/citywalker"
PINNED_REVISION = "1b5d169e8eabe4b13e681df30bcbc08b20022a0b"
TRAINING_CROP_SIZE = (350, 630)  # Height and width, in pixels.
FRAME_COUNT = 5
SEQUENCE_LENGTH = FRAME_COUNT + 1  # One token for each frame, and one for the coordinates.
WAYPOINT_COUNT = 5
FREQUENCY_COUNT = 6
FEATURES_PER_POINT = 2 + 4 * FREQUENCY_COUNT  # Radius and angle, and the sine and cosine of each at each frequency.
HEAD_SIZES = (256, 128, 64, 32)
MAX_CAUSE_CHARACTERS = 300

# Names of the backbone's attention weights in the checkpoint, and in releases of transformers that renamed them.
_CHECKPOINT_TO_MODULE_NAMES = {
    ".attention.attention.query.": ".attention.q_proj.",
    ".attention.attention.key.": ".attention.k_proj.",
    ".attention.attention.value.": ".attention.v_proj.",
    ".attention.output.dense.": ".attention.o_proj.",
}
_MODULE_TO_CHECKPOINT_NAMES = {
    module_name: checkpoint_name for checkpoint_name, module_name in _CHECKPOINT_TO_MODULE_NAMES.items()
}


class Prediction(NamedTuple):
    """The network's output.

    Attributes:
        waypoints: (B, 5, 2) positions 1 to 5 s ahead, as (right, forward) in the unit of the input coordinates.
        arrive_logits: (B, 1) logits of having reached the goal.
    """

    waypoints: Tensor
    arrive_logits: Tensor


class CityWalker(nn.Module):
    """A DINOv2 image encoder, and a transformer over its frame tokens and one coordinate token.

    Args:
        hidden_size: Size of a token. A multiple of 64.
        backbone_layer_count: Number of layers of the image encoder.
        layer_count: Number of layers of the transformer.

    Attributes:
        crop: Height and width of the centre crop, in pixels.
        resize: Height and width to which the crop is resized.
        revision: The Hub revision of the weights, or None if they are local.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, *, hidden_size: int = 768, backbone_layer_count: int = 12, layer_count: int = 16) -> None:
        super().__init__()
        self.crop: tuple[int, ...] = TRAINING_CROP_SIZE
        self.resize: tuple[int, ...] = TRAINING_CROP_SIZE
        self.revision: str | None = None
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))
        self.obs_encoder = _create_backbone(hidden_size, backbone_layer_count)
        self.cord_embedding = _create_buffer_module(freq_bands=2.0 ** torch.arange(FREQUENCY_COUNT))
        self.compress_goal_enc = nn.Linear(FEATURES_PER_POINT * SEQUENCE_LENGTH, hidden_size)
        self.predictor: Any = _create_transformer(hidden_size, layer_count)
        self.predictor_mlp = _create_mlp([SEQUENCE_LENGTH * hidden_size, *HEAD_SIZES])
        self.wp_predictor = nn.Linear(HEAD_SIZES[-1], 2 * WAYPOINT_COUNT)
        self.arrive_predictor = nn.Linear(HEAD_SIZES[-1], 1)

        if any(".attention.q_proj." in key for key in self.obs_encoder.state_dict()):
            self.register_state_dict_post_hook(_convert_to_checkpoint_keys)
            self.register_load_state_dict_pre_hook(_convert_to_module_keys)

    def encode(self, images: Tensor) -> Tensor:
        """Compute one token for each image.

        Args:
            images: (N, 3, H, W) RGB in [0, 1]. An image that is smaller than the crop is padded.

        Returns:
            (N, hidden_size) tokens.
        """
        images = (images - self.mean) / self.std
        top, bottom = _compute_crop_padding(images.shape[2], self.crop[0])
        left, right = _compute_crop_padding(images.shape[3], self.crop[1])
        images = functional.pad(images, (left, right, top, bottom))
        if self.resize != self.crop:
            images = functional.interpolate(images, self.resize, mode="bilinear", antialias=True)
        return self.obs_encoder(pixel_values=images).last_hidden_state[:, 0]

    def predict(self, tokens: Tensor, coords: Tensor) -> Prediction:
        """Predict waypoints from encoded frames.

        Args:
            tokens: (B, 5, hidden_size) frame tokens, oldest first.
            coords: (B, 6, 2) positions of those frames and then the goal, as (right, forward).
        """
        radii = coords.norm(dim=-1, keepdim=True)
        angles = torch.atan2(coords[..., 1:], coords[..., :1])
        angle_phases = angles * self.cord_embedding.freq_bands
        radius_phases = radii * self.cord_embedding.freq_bands
        features = torch.cat(
            [radii, angles, angle_phases.sin(), angle_phases.cos(), radius_phases.sin(), radius_phases.cos()], dim=-1
        )
        coordinate_token = self.compress_goal_enc(features.flatten(1))
        sequence = torch.cat([tokens, coordinate_token[:, None]], dim=1)
        sequence = self.predictor.sa_decoder(sequence + self.predictor.positional_encoding.pos_enc)
        hidden = self.predictor_mlp(sequence.flatten(1))
        displacements = self.wp_predictor(hidden).view(-1, WAYPOINT_COUNT, 2)
        return Prediction(displacements.cumsum(dim=1), self.arrive_predictor(hidden))

    def forward(self, images: Tensor, coords: Tensor) -> Prediction:
        """Predict waypoints from (B, 5, 3, H, W) `images` in [0, 1], and (B, 6, 2) `coords` as for `predict`."""
        tokens = self.encode(images.flatten(0, 1))
        return self.predict(tokens.unflatten(0, images.shape[:2]), coords)


def load_citywalker(
    pretrained_model_name_or_path: str = HUB_REPOSITORY, revision: str | None = None, crop: str = "training"
) -> CityWalker:
    """Load a checkpoint strictly, as float32 and in evaluation mode.

    Args:
        pretrained_model_name_or_path: A repository on the Hugging Face Hub, or a directory with the same files.
        revision: The Hub revision. For the default repository, None selects the pinned one.
        crop: `training` for the 350x630 training crop, or `config` for the fine-tuning sizes in config.json.

    Raises:
        InputError: If `crop` is invalid, or if the checkpoint is unavailable or does not match the network.
    """
    if crop not in ("training", "config"):
        raise InputError(f"Invalid config: policy.model.crop is {crop!r}. Use one of: training, config.")
    directory = Path(pretrained_model_name_or_path).expanduser()
    is_local = directory.is_dir()
    if not is_local:
        directory = _download_checkpoint(pretrained_model_name_or_path, revision)
    with torch.device("meta"):
        model = CityWalker()
    try:
        model.load_state_dict(load_file(directory / "model.safetensors"), strict=True, assign=True)
        if crop == "config":
            config = json.loads((directory / "config.json").read_bytes())
            model.crop = tuple(config["crop"])
            model.resize = tuple(config["resize"])
    except (OSError, SafetensorError, RuntimeError, ValueError, KeyError) as error:
        cause = " ".join(str(error).split())[:MAX_CAUSE_CHARACTERS]
        raise InputError(
            f"{directory} is not a valid CityWalker checkpoint ({cause}): download {HUB_REPOSITORY} again."
        ) from error
    model.revision = None if is_local else directory.name
    return model.float().eval()


def _download_checkpoint(repository: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    if not revision and repository == HUB_REPOSITORY:
        revision = PINNED_REVISION
    try:
        directory = snapshot_download(
            repository, revision=revision, allow_patterns=["config.json", "model.safetensors"]
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"{repository} is not a directory, and its download failed ({type(error).__name__}): set "
            "policy.model.pretrained_model_name_or_path to a directory that holds model.safetensors."
        ) from error
    return Path(directory)


def _create_backbone(hidden_size: int, layer_count: int) -> Dinov2Model:
    config_values = {
        "hidden_size": hidden_size,
        "num_hidden_layers": layer_count,
        "num_attention_heads": hidden_size // 64,
        "image_size": 518,
        "patch_size": 14,
    }
    return Dinov2Model(Dinov2Config.from_dict(config_values))


def _create_transformer(hidden_size: int, layer_count: int) -> nn.ModuleDict:
    layer = nn.TransformerEncoderLayer(
        hidden_size,
        nhead=8,
        dim_feedforward=4 * hidden_size,
        dropout=0.0,
        activation="gelu",
        batch_first=True,
        norm_first=True,
    )
    frequencies = torch.exp(torch.arange(0, hidden_size, 2) * -math.log(1e4) / hidden_size)
    phases = torch.arange(SEQUENCE_LENGTH)[:, None] * frequencies
    positional_encoding = torch.stack([phases.sin(), phases.cos()], dim=-1).view(1, -1, hidden_size)
    return nn.ModuleDict(
        {
            "positional_encoding": _create_buffer_module(pos_enc=positional_encoding),
            "sa_layer": copy.deepcopy(layer),  # The checkpoint has these weights, although they are unused.
            "sa_decoder": nn.TransformerEncoder(layer, layer_count, enable_nested_tensor=False),
        }
    )


def _create_mlp(sizes: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for input_size, output_size in pairwise(sizes):
        if layers:
            layers.append(nn.ReLU())
        layers.append(nn.Linear(input_size, output_size))
    return nn.Sequential(*layers)


def _create_buffer_module(**buffers: Tensor) -> Any:
    module = nn.Module()
    for name, value in buffers.items():
        module.register_buffer(name, value)
    return module


def _compute_crop_padding(size_px: int, crop_size_px: int) -> tuple[int, int]:
    """Return the padding before and after an axis, negative to crop, rounded as in torchvision's `center_crop`."""
    total_px = crop_size_px - size_px
    before_px = total_px // 2 if total_px > 0 else -round(-total_px / 2)
    return before_px, total_px - before_px


def _convert_to_checkpoint_keys(module: nn.Module, state_dict: dict[str, Any], *hook_arguments: Any) -> None:
    _rename_keys(state_dict, _MODULE_TO_CHECKPOINT_NAMES)


def _convert_to_module_keys(module: nn.Module, state_dict: dict[str, Any], *hook_arguments: Any) -> None:
    _rename_keys(state_dict, _CHECKPOINT_TO_MODULE_NAMES)


def _rename_keys(state_dict: dict[str, Any], replacements: dict[str, str]) -> None:
    for key in list(state_dict):
        for old_name, new_name in replacements.items():
            if old_name in key:
                state_dict[key.replace(old_name, new_name)] = state_dict.pop(key)
