"""Making a keys folder: a TLS certificate, the server's secret, and one token per worker."""

import os
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from byzwire.common.errors import InputError
from byzwire.common.storage.files import writing
from byzwire.common.storage.keys import CERTIFICATE, PRIVATE_KEY, SECRET, token_name

LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")
_LIFETIME = timedelta(days=3650)


def make_keys(folder: Path, workers: int, hosts: Sequence[str]) -> None:
    """The certificate is valid for `hosts` and for loopback. No existing key is ever replaced."""
    key = ec.generate_private_key(ec.SECP256R1())
    pem = serialization.Encoding.PEM
    files = {
        CERTIFICATE: _certificate(key, hosts).public_bytes(pem),
        PRIVATE_KEY: key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    }
    for name in (SECRET, *map(token_name, range(workers))):
        files[name] = f"{secrets.token_hex(32)}\n".encode()
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise InputError(f"{folder} already holds {taken[0]}; choose another folder, or delete the old keys")
    with writing(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for name, content in files.items():
            mode = 0o644 if name == CERTIFICATE else 0o600
            with os.fdopen(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)


def _certificate(key: ec.EllipticCurvePrivateKey, hosts: Sequence[str]) -> x509.Certificate:
    """Self-signed: a worker trusts this one certificate and no authority."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "byzwire server")])
    names = [_host_name(host) for host in dict.fromkeys([*hosts, *LOCAL_HOSTS])]
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host.strip("[]")))
    except ValueError:
        if not re.fullmatch(r"(\*\.)?[\w-]+(\.[\w-]+)*", host, re.ASCII):
            raise InputError(f"--host {host}: give a host name or an IP address, with no port") from None
        return x509.DNSName(host)
