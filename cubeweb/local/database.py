"""The supervisor's own use of the database. Import it only after `django.setup()`."""

import secrets
from collections.abc import Sequence
from datetime import datetime

from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from apps.accounts import actions
from apps.accounts.actors import CLUSTER
from apps.accounts.models import DEFAULT_PROJECT, Project, Scope, Token
from apps.common import hints
from apps.nodes.actions import enroll
from apps.nodes.joining import cluster_identity
from apps.nodes.models import Node
from apps.sandboxes.sources import base_template
from apps.scheduling.models import BindingLock
from cubespec import sizes
from cubespec.messages import SnapshotState
from cubespec.templates import BASE
from cubeweb import env_file
from cubeweb.cli.errors import CommandError
from cubeweb.home import Home, write_private

ADMIN = "admin"
TOKEN_NAME = "cubeweb up"


def prepare(home: Home) -> User:
    """Migrate, and return an operator, made with a random password if there is none."""
    graph = MigrationLoader(connection)
    if unknown := sorted(
        it
        for it in graph.applied_migrations.keys() - graph.disk_migrations.keys()
        if it[0] in graph.migrated_apps
    ):
        raise CommandError(
            f"The database is from a newer CubeWeb: it has {'.'.join(unknown[0])}. Upgrade this one."
        )
    call_command("migrate", interactive=False, verbosity=0)
    cluster_identity()
    if operator := User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first():
        return operator
    if User.objects.filter(username=ADMIN).exists():
        raise CommandError("The cluster has no active operator. Make one: cubeweb manage createsuperuser")
    password = secrets.token_urlsafe(15)
    write_private(home.admin_password, f"{password}\n")
    return actions.create_operator(CLUSTER, ADMIN, password)


def operator_token(home: Home, operator: User) -> str:
    """The token of the last start, so that shells that sourced it keep working, or else a new one."""
    known = env_file.read(home, stopped_too=True).get("CUBEWEB_TOKEN", "")
    if actions.use_token(known):
        return known
    project = Project.objects.filter(name=DEFAULT_PROJECT).first() or Project(name=DEFAULT_PROJECT)
    if project.pk is None:
        actions.save_project(CLUSTER, project)
    return actions.issue_token(
        CLUSTER, Token(name=TOKEN_NAME, user=operator, project=project, scope=Scope.OPERATOR)
    )


def enroll_nodes(names: Sequence[str]) -> dict[str, str]:
    if joined := Node.objects.filter(name__in=names).exclude(certificate="").first():
        raise CommandError(
            f"{joined} is the name of another machine. Start fewer nodes here, or delete that one."
        )
    return {name: enroll(CLUSTER, name) for name in names}


def awaited_node(names: Sequence[str], *, tries_kvm: bool) -> str | None:
    for node in nodes(names):
        if not node.ready:
            is_probing = tries_kvm and not node.gateway
            return f"Starting {node}{', which first tries a guest on KVM' if is_probing else ''}"
    return None


def ask_for_a_sweep() -> datetime:
    asked_at = timezone.now()
    hints.send_on_commit("scheduling.sweep")
    return asked_at


def awaited_scheduler(asked_at: datetime) -> str | None:
    return None if BindingLock.objects.filter(swept_at__gte=asked_at).exists() else "Starting the scheduler"


def awaited_snapshot(names: Sequence[str]) -> str | None:
    """What must still happen before every node can start a sandbox at once."""
    limits = base_template().limits
    usual = BASE, sizes.vm_memory(limits), sizes.disk_size(limits)
    for node in nodes(names):
        states = {
            it["state"]: it["message"]
            for it in node.snapshots
            if (it["template"], it["memory"], it["disk"]) == usual
        }
        if states.keys() == {SnapshotState.FAILED}:
            raise CommandError(f"{node} cannot boot the template {BASE}. {states[SnapshotState.FAILED]}")
        if SnapshotState.READY not in states:
            return f"Booting the template {BASE} on {node} for its snapshot"
    return None


def nodes(names: Sequence[str]) -> list[Node]:
    return list(Node.objects.filter(name__in=names))
