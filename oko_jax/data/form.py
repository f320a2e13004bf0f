"""What a model's inputs look like, so that later inputs can be read to match."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from oko_jax.data.examples import Dataset, PixelRange
from oko_jax.data.images import resize_images
from oko_jax.data.pixels import prepare_array
from oko_jax.errors import InputError


@dataclass(frozen=True)
class InputForm:
    """shape: of one input, (H, W, channels) or (D,). columns: a table's, with their kinds."""

    shape: tuple[int, ...]
    pixel_range: PixelRange | None = None
    columns: Mapping[str, str] | None = None

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        inputs = dataset.train.inputs
        if isinstance(inputs, np.ndarray):
            return cls(inputs.shape[1:], dataset.pixel_range)
        from oko_jax.data.columns import column_kinds  # imports pyarrow, which only tables need

        return cls(inputs.shape[1:], columns=column_kinds(inputs))

    @property
    def kind(self) -> str:
        return "a table" if self.columns else "images" if len(self.shape) == 3 else "features"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        pixel_range = fields["pixel_range"] and tuple(map(tuple, fields["pixel_range"]))
        return cls(tuple(fields["shape"]), pixel_range, fields["columns"])

    def require(self, kind: str, origin: object) -> None:
        if kind != self.kind:
            raise InputError(f"{origin} holds {kind}, but the model was trained on {self.kind}")

    def conform(
        self,
        array: Any,
        origin: str = "the inputs",
        first_row: int = 0,
        brightest: float | None = None,
    ) -> np.ndarray:
        """Check an array of features or images, and scale and resize it to this form."""
        self.require("images" if np.ndim(array) > 2 else "features", origin)
        inputs = prepare_array(
            array, self.pixel_range, origin=origin, first_row=first_row, brightest=brightest
        )
        if inputs.ndim == 4:
            return resize_images(inputs, self.shape, origin)
        if inputs.shape[1:] != self.shape:
            raise InputError(
                f"{origin} has {inputs.shape[1]} features, "
                f"but the model was trained on {self.shape[0]}"
            )
        return inputs
