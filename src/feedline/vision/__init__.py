"""Images: from files, bytes or arrays to cropped, augmented, normalised CHW batches."""

from feedline.vision._augmentation import OneOf
from feedline.vision._backend import backend
from feedline.vision._colour import ColorJitter, GaussianBlur, Grayscale, Solarize
from feedline.vision._decode import Decode
from feedline.vision._erase import Erase
from feedline.vision._format import IMAGENET
from feedline.vision._mixup import Mixup
from feedline.vision._policies import RandAugment, TrivialAugment
from feedline.vision._views import Views

__all__ = [
    "IMAGENET",
    "ColorJitter",
    "Decode",
    "Erase",
    "GaussianBlur",
    "Grayscale",
    "Mixup",
    "OneOf",
    "RandAugment",
    "Solarize",
    "TrivialAugment",
    "Views",
    "backend",
]
