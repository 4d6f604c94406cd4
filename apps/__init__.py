import cubespec.moved  # noqa: F401
