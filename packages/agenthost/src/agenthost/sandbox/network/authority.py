"""A certificate authority for one sandbox, with which the proxy can read a tunnel's requests.

Most agents have the URLs of the narrow hosts built in, and reach them through a TLS tunnel. To
filter those requests, the proxy must answer the handshake itself. Only that sandbox trusts the
authority, whose key never leaves our memory.
"""

import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

_NAME = "Contenox's proxy for one sandbox"
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
# Where Debian, Fedora, openSUSE and Alpine keep the authorities that they trust.
_SYSTEM_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
# A program that knows one of these prefers it to SSL_CERT_FILE.
_PREFERRED_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "HERMES_CA_BUNDLE")
_OTHER_KEY_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment"),
    *("key_agreement", "crl_sign", "encipher_only", "decipher_only"),
)


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._certificate = self._sign(
            _NAME,
            self._key,
            x509.BasicConstraints(ca=True, path_length=0),
            x509.KeyUsage(key_cert_sign=True, **dict.fromkeys(_OTHER_KEY_USAGES, False)),
        )
        self.context_for = lru_cache(maxsize=16)(self._context_for)
        """Returns a server's TLS context, with a certificate for the host of that name."""

    def bundles(self, env: Mapping[str, str]) -> dict[str, bytes]:
        """Return, by variable, a file's content with what `env` trusts and this authority."""
        usual = [Path(each) for each in _SYSTEM_BUNDLES if Path(each).is_file()][:1]
        if folder := env.get("SSL_CERT_DIR"):
            usual += Path(folder).glob("*.0")
        files = {"SSL_CERT_FILE": usual, "NODE_EXTRA_CA_CERTS": []}
        files |= {n: [Path(env[n])] for n in (*files, *_PREFERRED_VARIABLES) if env.get(n)}
        ours = self._certificate.public_bytes(Encoding.PEM)
        return {name: b"\n".join([*_certificates_in(each), ours]) for name, each in files.items()}

    def _context_for(self, host: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._sign(
            "A filtered host",
            key,
            x509.SubjectAlternativeName([x509.DNSName(host)]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with NamedTemporaryFile(buffering=0) as file:  # `ssl` takes a key only from a file.
            file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            file.write(certificate.public_bytes(Encoding.PEM))
            context.load_cert_chain(file.name)
        return context

    def _sign(
        self, subject: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> x509.Certificate:
        now, public = datetime.now(UTC), key.public_key()
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string(f"CN={_NAME}"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
            public_key=public,
            serial_number=x509.random_serial_number(),
        )
        builder = builder.not_valid_before(now - timedelta(days=1))
        builder = builder.not_valid_after(now + timedelta(days=365))
        # From version 3.13, Python refuses a certificate without these.
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for each in (*extensions, *identifiers):
            builder = builder.add_extension(each, isinstance(each, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256())


def _certificates_in(files: list[Path]) -> list[bytes]:
    """Return only the certificates, since a file can also hold a private key."""
    found = []
    for file in files:
        with suppress(OSError):
            found += _CERTIFICATE.findall(file.read_bytes()) if file.is_file() else []
    return found
