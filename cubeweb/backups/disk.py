import os
from pathlib import Path


def sync(*paths: Path) -> None:
    """Files or folders."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
