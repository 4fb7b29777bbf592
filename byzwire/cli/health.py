"""`byzwire health`."""

from pathlib import Path

from byzwire.cli.options import INSECURE, KEYS, SERVER, keys_from


def health(server: str = SERVER, keys: Path | None = KEYS, insecure: bool = INSECURE) -> None:
    """Ask a server whether it is serving, by gRPC's health protocol."""
    from byzwire.common.storage.keys import CERTIFICATE
    from byzwire.common.wire.grpc_options import split_address
    from byzwire.common.wire.health import require_serving

    split_address(server, "--server")
    credentials = keys_from(keys, insecure)
    require_serving(server, credentials.read(CERTIFICATE) if credentials else None)
    print("serving")
