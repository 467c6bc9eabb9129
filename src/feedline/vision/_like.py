"""`Decode.like`: the options that give another library's evaluation preprocessing."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

Options = dict[str, Any]

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_TIMM_CROPS = {"center": "center", "squash": "stretch", "border": "pad"}
_PROBES = ((499, 333), (301, 450), (97, 120))
_MOST_LEVELS = 3  # Two libraries that each keep within 1 or 2 of Pillow. A shift of one pixel moves a probe by 20.


def options_like(processor: Any, build: Callable[[Options], Callable[[Any], Any]]) -> Options:
    """`build` makes a `Decode`, which is compared with the processor itself where that can be called."""
    processor = getattr(processor, "data_config", processor)  # transformers' wrapper of a timm model.
    if isinstance(processor, Mapping) and "input_size" in processor:
        return _of_timm(processor) | {"dct_scaling": False}
    processor = getattr(processor, "image_processor", processor)
    if not (callable(processor) and hasattr(processor, "do_resize")):
        raise TypeError(
            f"Decode.like takes a Hugging Face image processor or a timm data config, not {type(processor)}.\n"
            "Pass AutoImageProcessor.from_pretrained(name), or timm.data.resolve_model_data_config(model)."
        )
    options = _of_transformers(processor) | {"dct_scaling": False}
    _compare(processor, build(options), options)
    return options


def _refuse(what: object, why: str) -> NoReturn:
    name = "this timm config" if isinstance(what, Mapping) else type(what).__name__
    raise ValueError(
        f"Decode cannot match {name}: {why}.\nCall that preprocessing in map(), or set Decode's options yourself."
    )


def _of_timm(config: Mapping[str, Any]) -> Options:
    channels, height, width = config["input_size"]
    mode, share = config.get("crop_mode") or "center", config.get("crop_pct") or 0.875
    interpolation = config.get("interpolation", "bicubic")
    if channels != 3:
        _refuse(config, f"it has {channels} channels, and Decode gives RGB")
    if interpolation not in _PILLOW_FILTERS.values():
        _refuse(config, f"it resizes by {interpolation!r}")
    if mode not in _TIMM_CROPS or config.get("crop_border_pixels") or share > 1 or (mode == "border" and share != 1):
        _refuse(config, f"it has crop_mode={mode!r} with crop_pct={share}, or trims a border")
    if interpolation == "nearest" and (mode == "center" or share != 1):
        _refuse(config, "it crops after a resize by nearest, where Decode may take the other of two pixels as near")
    if height != width and (share != 1 or mode == "center"):
        _refuse(config, f"it crops {height} x {width}, for which timm rounds in its own way")
    return {
        "size": height if height == width else (height, width),
        "crop": _TIMM_CROPS[mode],
        "resize": math.floor(height / share) if share != 1 else None,
        "interpolation": interpolation,
        "normalize": (config["mean"], config["std"]),
    }


def _of_transformers(processor: Any) -> Options:
    def setting(name: str, default: Any = None) -> Any:
        return default if (value := getattr(processor, name, None)) is None else value

    def sides(name: str) -> dict[str, int]:
        return {side: length for side, length in dict(setting(name, {})).items() if length}

    size, crop = sides("size"), sides("crop_size") if setting("do_center_crop") else {}
    if (resample := setting("resample", 2)) not in _PILLOW_FILTERS:
        _refuse(processor, f"it resizes by {resample!r}")
    if not setting("do_resize") or size.keys() not in ({"shortest_edge"}, {"height", "width"}):
        _refuse(processor, f"its images have no one shape, with do_resize={setting('do_resize')} and size={size}")
    options: Options = {"interpolation": _PILLOW_FILTERS[resample], "crop": "stretch" if "height" in size else "center"}
    edge = size.get("shortest_edge") or size["height"]
    if crop:
        options |= {"size": (crop["height"], crop["width"]), "resize": edge, "floor_center": True}
    elif "height" in size:
        options |= {"size": (size["height"], size["width"])}
    elif share := setting("crop_pct"):  # ConvNeXt's, which the ResNets use too.
        options |= {"size": edge, "resize": int(edge / share), "floor_center": True}
        options |= {"crop": "stretch", "resize": None} if edge >= 384 else {}
    else:
        options |= {"size": edge, "crop": None}
    if options.get("resize") and options["resize"] < np.max(options["size"]):
        _refuse(processor, "it pads an image that is smaller than its crop")

    scale = 255 * (setting("rescale_factor", 1 / 255) if setting("do_rescale") else 1)
    mean, std = (setting("image_mean"), setting("image_std")) if setting("do_normalize") else (0, 1)
    return options | {"normalize": (np.divide(mean, scale).tolist(), np.divide(std, scale).tolist())}


def _compare(processor: Any, decode: Callable[[Any], Any], options: Options) -> None:
    """Processors have many more settings than are read here, and code of their own. So the results are compared."""
    from PIL import Image

    level = np.broadcast_to(1 / (255 * np.asarray(options["normalize"][1])), 3)[:, None, None]
    for width, height in _PROBES:
        down, across = np.mgrid[:height, :width]
        waves = [np.sin(across / 4 + down / 23), np.sin(down / 4 - across / 19), np.sin((across + down) / 7)]
        probe = Image.fromarray((128 + 100 * np.dstack(waves)).astype(np.uint8))
        theirs, ours = np.asarray(processor(images=probe)["pixel_values"][0]), decode(probe)
        if theirs.shape != ours.shape:
            _refuse(
                processor, f"it gives {theirs.shape} for {width} x {height} pixels, where Decode gives {ours.shape}"
            )
        if (worst := (np.abs(theirs - ours) / level).max()) > _MOST_LEVELS + 0.01:
            _refuse(processor, f"its pixels differ by up to {worst:.0f} of 255")
