"""A fitted model as one file of arrays and JSON."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np

from oko_jax import storage
from oko_jax.classifier.calibration import Calibration
from oko_jax.classifier.design import ALL_METHODS, Design
from oko_jax.classifier.ensemble import Ensemble, Member, OutOfFold, PoolSummary
from oko_jax.data import InputForm, TableEncoder
from oko_jax.errors import InputError
from oko_jax.models.pretrained import Backbone
from oko_jax.training import Config, Trainer
from oko_jax.training.model import flatten, unflatten
from oko_jax.training.provenance import versions
from oko_jax.training.registry import saved_method

FILE = "model.npz"
_KIND, _VERSION = "model", 1


def save(folder: Path, ensemble: Ensemble, estimator_fields: dict[str, Any]) -> None:
    design, backbone = ensemble.design, ensemble.design.backbone
    fields = {
        "estimator": estimator_fields,
        "versions": versions(),
        "class_names": ensemble.class_names,
        "form": ensemble.form.to_json(),
        "method": design.method_spec,
        "method_settings": design.method.settings,
        "config": design.config.settings(),
        "own_encoder": design.own_encoder and type(design.own_encoder).__name__,
        "backbone": backbone and [backbone.stages, backbone.bottleneck, backbone.side],
        "fine_tune": design.fine_tune,
        "temperature": ensemble.calibration.temperature,
        "pool": ensemble.pool and ensemble.pool._asdict(),
        "members": [
            {
                "input_shape": member.model.input_shape,
                "table_encoder": member.table_encoder and member.table_encoder.to_json(),
            }
            for member in ensemble.members
        ],
    }
    arrays = {
        "counts": ensemble.counts,
        "bias": ensemble.calibration.bias,
        "held_out": ensemble.held_out._asdict(),
        "backbone": design.backbone_variables if design.frozen_backbone else {},
        **{f"member{n}": member.model.variables for n, member in enumerate(ensemble.members)},
    }
    for n, member in enumerate(ensemble.members):
        arrays[f"detector{n}"] = member.detector.to_arrays() if member.detector else {}
    storage.save_record(folder / FILE, _KIND, _VERSION, fields, flatten(arrays))


def load(
    folder: Path, method: str | None, encoder: nn.Module | None
) -> tuple[Ensemble, dict[str, Any]]:
    path = folder if folder.is_file() else folder / FILE
    if not path.exists():
        raise InputError(f"{folder} holds no finished model: there is no {FILE} in it")
    fields, arrays = storage.load_record(path, _KIND, _VERSION)
    try:
        return _rebuild(fields, unflatten(arrays), path, method, encoder), fields["estimator"]
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is a damaged model: {error!r}") from error


def _rebuild(
    fields: dict[str, Any],
    arrays: dict[str, Any],
    path: Path,
    method: str | None,
    encoder: nn.Module | None,
) -> Ensemble:
    if bool(fields["own_encoder"]) != (encoder is not None):
        raise InputError(
            f"{path} was trained with {fields['own_encoder'] or 'no encoder of your own'}; "
            "pass OkoClassifier.load the `encoder` that it was given"
        )
    backbone = None
    if fields["backbone"]:
        stages, bottleneck, side = fields["backbone"]
        backbone = Backbone(tuple(stages), bottleneck, side)
    design = Design(
        method_spec=fields["method"],
        method=saved_method(fields["method"], fields["method_settings"], method, path, ALL_METHODS),
        config=Config().override(**fields["config"]),
        own_encoder=encoder,
        backbone=backbone,
        backbone_variables=arrays.get("backbone", {}),
        fine_tune=fields["fine_tune"],
    )
    names = tuple(fields["class_names"])
    trainer = Trainer(design.method, design.config, names, encoder=design.encoder)
    members = [
        Member.of(
            trainer,
            arrays[f"member{n}"],
            tuple(member["input_shape"]),
            member["table_encoder"] and TableEncoder.from_json(member["table_encoder"]),
            arrays.get(f"detector{n}"),
        )
        for n, member in enumerate(fields["members"])
    ]
    return Ensemble(
        design=design,
        form=InputForm.from_json(fields["form"]),
        class_names=names,
        counts=arrays["counts"],
        members=members,
        calibration=Calibration(fields["temperature"], np.asarray(arrays["bias"])),
        held_out=OutOfFold(**arrays["held_out"]),
        pool=PoolSummary(**fields["pool"]) if fields.get("pool") else None,
    )
