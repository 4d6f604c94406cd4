"""Replaces the cluster's certificate.

Nodes learn of the next one over a connection that the present one secures.
"""

import secrets
from datetime import datetime

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, Field

from apps.accounts.actors import CLUSTER, Actor
from apps.accounts.audit import audit
from apps.nodes import health
from apps.nodes.joining import cluster_identity
from apps.nodes.models import ClusterIdentity, JoinToken, Node
from cubespec import tls

# Each web process loads the new one within a heartbeat's interval. Nodes trust the old one for this many.
OVERLAP_INTERVALS = 6


class CertificateStatus(BaseModel):
    fingerprint: str = Field(description="The SHA-256 of the certificate that is in use.")
    next_fingerprint: str | None = Field(
        description="Of the one that takes over, while a replacement is under way."
    )
    awaited_nodes: list[str] = Field(description="The joined nodes that do not trust that one yet.")
    replaced_at: datetime | None


def trusted() -> list[str]:
    """What nodes should accept now."""
    if not (row := ClusterIdentity.objects.first()):
        return []
    overlaps = (
        row.replaced_at and timezone.now() - row.replaced_at < OVERLAP_INTERVALS * settings.HEARTBEAT_INTERVAL
    )
    return [it for it in (row.certificate, row.next_certificate, overlaps and row.previous_certificate) if it]


def _awaited(row: ClusterIdentity) -> list[str]:
    if not row.next_certificate:
        return []
    joined = Node.objects.exclude(certificate="").exclude(reason=health.REVOKED).order_by("name")
    wanted = tls.fingerprint(row.next_certificate)
    return [name for name, trusts in joined.values_list("name", "trusts") if wanted not in trusts]


def status() -> CertificateStatus:
    cluster_identity()
    row = ClusterIdentity.objects.get()
    return CertificateStatus(
        fingerprint=tls.fingerprint(row.certificate),
        next_fingerprint=tls.fingerprint(row.next_certificate) if row.next_certificate else None,
        awaited_nodes=_awaited(row),
        replaced_at=row.replaced_at,
    )


def _switch(actor: Actor, row: ClusterIdentity) -> None:
    audit(actor, "replace", row, fingerprint=tls.fingerprint(row.next_certificate), left_behind=_awaited(row))
    row.previous_certificate, row.certificate, row.key = row.certificate, row.next_certificate, row.next_key
    row.next_certificate, row.next_key, row.replaced_at = "", "", timezone.now()
    row.save()
    JoinToken.objects.all().delete()  # Each holds the old fingerprint.


@transaction.atomic
def replace(actor: Actor, *, force: bool = False) -> None:
    """With `force`, it does not wait for nodes. Those that have not heard of it must join again."""
    actor.require_operator()
    cluster_identity()
    row = ClusterIdentity.objects.select_for_update().get()
    if not row.next_certificate:
        # OpenSSL finds a trusted certificate by its name, so two must not share one.
        new = tls.Identity.generate(f"CubeWeb {secrets.token_hex(8)}")
        row.next_certificate, row.next_key = new.certificate, new.key
        row.save()
        audit(actor, "prepare", row, fingerprint=tls.fingerprint(new.certificate))
    if force or not _awaited(row):
        _switch(actor, row)


@transaction.atomic
def record_trust(node: Node, certificates: list[str]) -> None:
    row = ClusterIdentity.objects.select_for_update().get()
    Node.objects.filter(pk=node.pk).update(trusts=list(map(tls.fingerprint, certificates)))
    if row.next_certificate and not _awaited(row):
        _switch(CLUSTER, row)
