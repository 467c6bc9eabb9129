"""How 8-bit pixels become the output's numbers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
"""The mean and standard deviation of ImageNet's red, green and blue, for `Decode(normalize=...)`."""

Channels = tuple[float, ...]


@dataclass(frozen=True)
class Format:
    """A float is `uint8 * scale + bias`, each step rounded to float32, and then rounded to the dtype `name`.

    Every back end and device follows this, so it does not matter where an image is normalised.
    """

    name: str
    scale: Channels
    bias: Channels

    @classmethod
    def of(cls, name: str, mean: Channels = (0, 0, 0), std: Channels = (1, 1, 1)) -> Self:
        scale = np.array([1 / (255 * s) for s in std], np.float32)
        bias = np.array([0 - m / s for m, s in zip(mean, std, strict=True)], np.float32)
        return cls(name, tuple(scale.tolist()), tuple(bias.tolist()))

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes  # noqa: F401  (teaches NumPy the name)
        return np.dtype(self.name)

    def convert(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """CHW `pixels` in this format, contiguous."""
        if self.name == "uint8":
            return pixels.copy()
        values = pixels.astype(np.float32, order="C")
        values *= np.array(self.scale, np.float32)[:, None, None]
        values += np.array(self.bias, np.float32)[:, None, None]
        return values.astype(self.dtype, copy=False)


UINT8 = Format.of("uint8")
