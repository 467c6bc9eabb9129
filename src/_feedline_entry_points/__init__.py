"""What Lightning calls for each new Trainer. It lies outside `feedline`, so that other programs never import that."""

import sys
from typing import Any


def lightning() -> list[Any]:
    return _callbacks("lightning.pytorch")


def pytorch_lightning() -> list[Any]:
    return _callbacks("pytorch_lightning")


def _callbacks(package: str) -> list[Any]:
    if "feedline" not in sys.modules:
        return []
    from feedline.torch._lightning.callback import callback_for

    return [callback_for(package)]
