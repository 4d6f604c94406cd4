"""The node worker: runs the sandboxes bound to one machine. No Django, no database."""

import cubespec.moved  # noqa: F401
