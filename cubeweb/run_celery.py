"""Celery's command line. Its own `--app` would import the application with the working folder first."""

import sys

from cubeweb.celery import app

if __name__ == "__main__":
    sys.exit(app.start(sys.argv[1:]))
