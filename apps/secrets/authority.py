"""Certificates for the hosts of network rules. A project's authority never leaves the control plane."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from apps.accounts.models import Project
from apps.common.encryption import keys
from apps.secrets.models import Authority
from cubespec.encryption import UnknownKey
from cubespec.tls import Identity

PEM = serialization.Encoding.PEM
LIFE = timedelta(days=20 * 365)  # Only the project's own guests trust it, and a sandbox may run for years.
USES = (
    "digital_signature content_commitment key_encipherment data_encipherment key_agreement key_cert_sign "
    "crl_sign encipher_only decipher_only"
)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


AUTHORITY_NAME = _name("CubeWeb network rules")


def _make(hosts: Sequence[str] = (), signer: ec.EllipticCurvePrivateKey | None = None) -> Identity:
    """With no signer, an authority. Python's strict checks want all of these extensions."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject, issuer = _name("CubeWeb node") if signer else AUTHORITY_NAME, signer or key
    uses = ("digital_signature",) if signer else ("key_cert_sign", "crl_sign")
    draft = (
        x509.CertificateBuilder(AUTHORITY_NAME, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + LIFE)
        .add_extension(x509.BasicConstraints(ca=not signer, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(**{it: it in uses for it in USES.split()}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key()), critical=False
        )
    )
    if signer:
        draft = draft.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), critical=False)
        draft = draft.add_extension(x509.ExtendedKeyUsage([x509.OID_SERVER_AUTH]), critical=False)
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Identity(
        certificate=draft.sign(issuer, hashes.SHA256()).public_bytes(PEM).decode(), key=private.decode()
    )


def _authority_of(project: Project) -> Identity:
    if row := Authority.objects.filter(project=project).first():
        with contextlib.suppress(UnknownKey):
            return Identity(certificate=row.certificate, key=keys().decrypt(row.key))
        row.delete()  # Its key is lost, and guests are given the new one with their rules.
    made = _make()
    columns = {"certificate": made.certificate, "key": keys().encrypt(made.key)}
    row, _ = Authority.objects.get_or_create(project=project, defaults=columns)
    return Identity(certificate=row.certificate, key=keys().decrypt(row.key))


def issue(project: Project, hosts: Sequence[str]) -> tuple[str, Identity]:
    """The authority's certificate, and an identity for these hosts."""
    authority = _authority_of(project)
    signer = serialization.load_pem_private_key(authority.key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    return authority.certificate, _make(hosts, signer)
