from typing import Any

from django.db import migrations

FIRST_RELEASE = "0.1.0"
# dockerd allows a containerd of its own 15 seconds to start, which is too few on a busy node.
START = (
    "containerd & "
    "until [ -S /run/containerd/containerd.sock ]; do kill -0 $! || exit; sleep 0.5; done; exec dockerd"
)
DOCKER = {
    "env": {"COMPOSE_HTTP_TIMEOUT": "600"},  # Compose's own 60 seconds are too few on a busy node.
    "start": ["sudo", "sh", "-c", START],
    "readiness": {"exec": {"command": ["docker", "version"]}, "timeoutSeconds": 30},
}


def add_docker(apps: Any, schema_editor: Any) -> None:
    templates = apps.get_model("sandboxes", "Template").objects
    if not templates.filter(name="docker", project=None).update(is_users_own=True):
        templates.create(
            name="docker",
            description="base with Docker and Compose. The daemon is running",
            requests={"cpu": 10, "memory": 256 << 20},
            limits={"cpu": 1000, "memory": 1 << 30, "ephemeral-storage": 16 << 30},
            recipe=DOCKER,
        )
    former = "Debian 12 with bash, python3, pip, venv, git, curl and sudo"
    templates.filter(name="base", project=None, description=former).update(
        description="Debian 12 with bash, python3, pip, venv, git, curl, rsync, nano, vi and sudo"
    )


def state_agent_versions(apps: Any, schema_editor: Any) -> None:
    started = apps.get_model("sandboxes", "Sandbox").objects.exclude(started_at=None)
    started.update(agent_version=FIRST_RELEASE)


class Migration(migrations.Migration):
    dependencies = [("sandboxes", "0009_pods_and_stop_signals")]
    operations = [
        migrations.RunPython(add_docker, migrations.RunPython.noop),
        migrations.RunPython(state_agent_versions, migrations.RunPython.noop),
    ]
