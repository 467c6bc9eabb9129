import pytest


@pytest.fixture(scope="package", autouse=True)
def _needs_gpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA GPU")
