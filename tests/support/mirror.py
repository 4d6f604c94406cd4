"""A registry on loopback that stands in for Docker Hub, with images made from the built-in templates."""

import subprocess
import sys
from pathlib import Path

from cubeweb.home import cache_folder
from tests.support import images
from tests.support.images import entry, layer

# Debian 12 has only version 1 of Compose. `scripts/setup all` installs this one.
COMPOSE = Path(sys.executable).with_name("docker-compose")


def built_in_layer(name):
    command = [sys.executable, "-m", "cubenode.images", cache_folder(), name]
    image = subprocess.check_output(command, text=True).splitlines()[-1]
    return subprocess.check_output(["sqfs2tar", image])


def without_downloads(*programs):
    """A layer in which these do nothing, so that a recipe which installs what is there reaches no host."""
    return layer(*(entry(f"usr/local/bin/{it}", b"#!/bin/sh\n") for it in programs))


def docker_layers():
    """What Inspect installs from Docker's own servers is here already."""
    plugin = layer(entry("usr/local/lib/docker/cli-plugins/docker-compose", COMPOSE.read_bytes()))
    gpg = layer(entry("usr/local/bin/gpg", b'#!/bin/sh\ntouch "$3"\n'))
    return [built_in_layer("docker"), plugin, gpg, without_downloads("apt-get", "curl")]


def push(registry, folder, layers, *names):
    archive = images.oci_archive(folder / f"{names[0].replace('/', '-').replace(':', '-')}.tar", layers)
    for name in names:
        registry.push(archive, name)
