"""Images: from files, bytes or arrays to cropped, normalised CHW batches."""

from feedline.vision._backend import backend
from feedline.vision._decode import Decode
from feedline.vision._format import IMAGENET

__all__ = ["IMAGENET", "Decode", "backend"]
