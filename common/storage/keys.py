"""The layout of a keys folder, and reading from it."""

import ssl
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from byzwire.common.errors import InputError

CERTIFICATE = "server.crt"
PRIVATE_KEY = "server.key"
SECRET = "server.secret"


def token_name(worker: int) -> str:
    return f"worker-{worker}.token"


@dataclass(frozen=True)
class Keys:
    folder: Path

    def read(self, name: str) -> bytes:
        try:
            content = (self.folder / name).read_bytes().strip()
        except OSError as error:
            raise InputError(
                f"{self.folder / name}: cannot be read: {error.strerror}; `byzwire keys` makes it"
            ) from None
        if not content or not content.isascii() or (name.endswith(".token") and not content.isalnum()):
            raise InputError(f"{self.folder / name}: the file is damaged; copy it again, or make new keys")
        return content

    def token(self, worker: int) -> str:
        return self.read(token_name(worker)).decode()

    def server_pair(self) -> tuple[bytes, bytes]:
        """The private key and the certificate. gRPC would report a bad pair only as a failure to listen."""
        pair = self.read(PRIVATE_KEY), self.read(CERTIFICATE)
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.folder / CERTIFICATE, self.folder / PRIVATE_KEY, password="")
        except ssl.SSLError:
            raise InputError(
                f"{self.folder}: {PRIVATE_KEY} and {CERTIFICATE} are not a matching pair"
            ) from None
        return pair


def chosen_keys(folder: str | PathLike[str] | None, insecure: bool) -> Keys | None:
    """For the Python interface, in which going without must be asked for."""
    if (folder is not None) == insecure:
        raise InputError("give either `keys`, a folder that `byzwire keys` made, or insecure=True")
    return None if folder is None else Keys(Path(folder))
