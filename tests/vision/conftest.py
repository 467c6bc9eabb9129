import pytest

from feedline.vision import _mixing, _pixels, backend

BACKENDS = ["avx2", "portable", "pillow"]


@pytest.fixture
def use_backend(monkeypatch):
    def use(name):
        if BACKENDS.index(name) < BACKENDS.index(backend()):
            pytest.skip(f"the {name} back end is not available here")
        for module in _mixing, _pixels:
            monkeypatch.setattr(module, "backend", lambda: name)

    return use


@pytest.fixture(params=BACKENDS)
def each_backend(request, use_backend):
    use_backend(request.param)
    return request.param
