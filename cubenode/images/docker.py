"""The root file system of the `docker` template."""

from pathlib import Path

from cubenode.images import base
from cubenode.images.cache import Progress

PACKAGES = "docker.io docker-compose"
# Debian 12 has Compose only as a program of its own, so this plugin makes it `docker compose` too.
COMPOSE_PLUGIN = """#!/bin/sh
if [ "$1" = docker-cli-plugin-metadata ]; then
  echo '{"SchemaVersion": "0.1.0", "Vendor": "Debian", "ShortDescription": "Docker Compose"}'
  exit
fi
shift
exec docker-compose "$@"
"""
PLUGINS = "/usr/local/lib/docker/cli-plugins"
CUSTOMIZE = f"""set -e
chroot "$1" usermod --append --groups docker user
mkdir -p "$1{PLUGINS}"
cat > "$1{PLUGINS}/docker-compose" <<'END'
{COMPOSE_PLUGIN}END
chmod 755 "$1{PLUGINS}/docker-compose"
"""


def build(cache: Path, progress: Progress) -> Path:
    options = (f"--include={PACKAGES}", f"--customize-hook={CUSTOMIZE}")
    return base.build_with(cache, "docker", options, options, progress)
