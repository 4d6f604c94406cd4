"""`python -m cubenode.images CACHE NAME` builds a built-in template's image once, and prints its path."""

import signal
import sys
from pathlib import Path

from cubenode.errors import NodeError
from cubenode.images import base, docker, interpreter
from cubespec.templates import BASE, CODE_INTERPRETER, DOCKER

BUILDERS = {BASE: base.build, CODE_INTERPRETER: interpreter.build, DOCKER: docker.build}

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("The build was called off."))
    try:
        print(BUILDERS[sys.argv[2]](Path(sys.argv[1]), lambda step: print(step, flush=True)))
    except NodeError as error:
        sys.exit(str(error))
