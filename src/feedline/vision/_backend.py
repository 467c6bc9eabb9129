"""Which code decodes images in this installation."""

from functools import cache
from typing import Literal

from feedline._log import announce


@cache
def backend() -> Literal["avx2", "portable", "pillow"]:
    """`"avx2"` or `"portable"` where the native decoder is in use; `"pillow"`, with one warning, where it is not."""
    try:
        from feedline.vision._native import HAS_AVX2
    except ImportError as error:
        announce(
            f"feedline's native image decoder is missing ({error}), so Pillow decodes images, several times more "
            "slowly.\n"
            "Install a C++ compiler and libjpeg-turbo's headers (apt install g++ libjpeg-dev, dnf install gcc-c++ "
            "libjpeg-turbo-devel, or brew install jpeg-turbo), then install feedline again with "
            "pip's --force-reinstall --no-deps --no-cache-dir."
        )
        return "pillow"
    return "avx2" if HAS_AVX2 else "portable"
