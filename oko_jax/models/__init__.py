"""Encoders map `(inputs, train)` to [N, D] features, and a head maps features to logits."""

from oko_jax.models.classifier import Classifier
from oko_jax.models.cnn import CNN
from oko_jax.models.heads import OddClassHead, SetHead, SetHeadWithOddClass
from oko_jax.models.mlp import MLP
from oko_jax.models.resnet import ResNet, resnet18, resnet34
from oko_jax.models.wide_resnet import WideResNet

__all__ = [
    "CNN",
    "MLP",
    "Classifier",
    "OddClassHead",
    "ResNet",
    "SetHead",
    "SetHeadWithOddClass",
    "WideResNet",
    "resnet18",
    "resnet34",
]
