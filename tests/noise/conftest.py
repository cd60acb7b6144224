from render.conftest import device  # noqa: F401
