"""ImageNet ResNets from the Hugging Face hub or a folder, loaded into this project's ResNet."""

import re
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from oko_jax.errors import InputError
from oko_jax.models.resnet import ResNet

HUB_NAMES = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
SIDE = 224
_FILE = "model.safetensors"
_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)
_NORM_PARTS = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


class Backbone(nn.Module):
    """Maps grey or RGB pixels in 0-255, of any size, to features.

    Batch statistics stay ImageNet's in fine-tuning too, since a few hundred images spoil them.
    """

    stages: tuple[int, ...]
    bottleneck: bool
    side: int = SIDE

    @property
    def width(self) -> int:
        """The number of features."""
        return 2048 if self.bottleneck else 512

    @nn.compact
    def __call__(self, pixels: jax.Array, train: bool = False) -> jax.Array:
        dtype = pixels.dtype if train else jnp.float32
        x = ((pixels - _IMAGENET_MEAN) / _IMAGENET_STD).astype(dtype)
        x = jax.image.resize(x, (len(x), self.side, self.side, 3), "bilinear")
        return ResNet(self.stages, self.bottleneck, name="resnet")(x, train=False)


def load_backbone(name_or_folder: str, side: int = SIDE) -> tuple[Backbone, dict[str, Any]]:
    """`resnet18`, `resnet50`, or a folder with a model.safetensors in timm's ResNet layout."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = _find(name_or_folder)
    try:
        tensors = load_file(path)
    except (SafetensorError, TypeError) as error:
        raise InputError(f"{path} is not a readable safetensors file: {error}") from error
    stages = tuple(
        sum(bool(re.fullmatch(rf"layer{stage}\.\d+\.conv1\.weight", key)) for key in tensors)
        for stage in range(1, 5)
    )
    backbone = Backbone(stages, "layer1.0.conv3.weight" in tensors, side)
    shapes = jax.eval_shape(backbone.init, jax.random.key(0), np.zeros((1, side, side, 3)))
    variables = {}
    for key, wanted in traverse_util.flatten_dict(shapes).items():
        name = _timm_name(*key[-2:])
        array = tensors.pop(name, np.empty(0))
        array = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
        if array.shape != wanted.shape:
            raise InputError(f"{path} is not a plain ResNet: {name} is missing or of another shape")
        variables[key] = np.ascontiguousarray(array, np.float32)
    if unused := [name for name in tensors if not re.match(r"fc\.|.*num_batches_tracked", name)]:
        raise InputError(f"{path} is not a plain ResNet: it also holds {unused[0]}")
    return backbone, traverse_util.unflatten_dict(variables)


def _timm_name(layer: str, part: str) -> str:
    """("stage0_block1_conv0_norm", "mean") -> "layer1.1.bn1.running_mean"."""
    norm = layer.endswith("_norm")
    kind, suffix = ("bn", _NORM_PARTS[part]) if norm else ("conv", "weight")
    if layer.startswith("stem"):
        return f"{kind}1.{suffix}"
    stage, block, *depth = map(int, re.findall(r"\d+", layer))
    inner = f"{kind}{depth[0] + 1}" if depth else f"downsample.{int(norm)}"
    return f"layer{stage + 1}.{block}.{inner}.{suffix}"


def _find(name: str) -> Path:
    repository = HUB_NAMES.get(name, name)
    if repository not in HUB_NAMES.values():
        if (path := Path(name) if Path(name).is_file() else Path(name) / _FILE).is_file():
            return path
        raise InputError(f"the backbone is {', '.join(HUB_NAMES)} or a folder with {_FILE}: {name}")

    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(repository, _FILE), str):
        return Path(cached)
    try:
        # A download retries for half a minute when offline; this fails at once.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, _FILE))
        return Path(hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # the hub's client raises the errors of several HTTP libraries
        raise InputError(
            f"cannot fetch the pretrained weights {repository} from huggingface.co "
            f"({type(error).__name__}). Give --backbone a folder that holds their {_FILE}, "
            "or train from scratch with --model cnn"
        ) from error
