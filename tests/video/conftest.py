import pytest

from feedline.video import _pixels
from feedline.vision import _pixels as image_pixels
from feedline.vision import backend


@pytest.fixture(params=["native", "pillow"])
def each_backend(request, monkeypatch):
    if request.param == "pillow":
        for module in _pixels, image_pixels:
            monkeypatch.setattr(module, "backend", lambda: "pillow")
    elif backend() == "pillow":
        pytest.skip("the native back end is not available here")
