"""Reads the App's key and webhook secret from their files."""

import os
from dataclasses import dataclass, field

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from app.settings.fields import SettingsError, read_file
from app.settings.tree import GitHubSettings


@dataclass(frozen=True)
class Credentials:
    app_id: int | None = None  # The id and the key are None until an App is configured.
    private_key: RSAPrivateKey | None = field(default=None, repr=False)
    # This is None or has at least one byte.
    webhook_secret: bytes | None = field(default=None, repr=False)


def load_credentials(github: GitHubSettings) -> Credentials:
    key = secret = None
    if path := github.private_key_file:
        key = parse_private_key(read_file("github.private_key_file", path).encode())
        if key is None:
            raise SettingsError(f"github.private_key_file: {path} is not an RSA private key in PEM")
    if path := github.webhook_secret_file:
        # The error does not repeat the path, which may be the secret pasted by mistake.
        if not os.path.lexists(path):
            raise SettingsError(
                "github.webhook_secret_file: there is no such file; "
                "give the path of a file that holds the secret"
            )
        secret = read_file("github.webhook_secret_file", path).strip().encode()
        if not secret:
            raise SettingsError(f"github.webhook_secret_file: {path} is empty")
    return Credentials(github.app_id, key, secret)


def parse_private_key(pem: bytes) -> RSAPrivateKey | None:
    try:
        key = load_pem_private_key(pem, password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, RSAPrivateKey) else None
