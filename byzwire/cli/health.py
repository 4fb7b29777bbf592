"""`byzwire health`."""

from byzwire.cli.options import Address, Insecure, KeysFolder, keys_from


def health(server: Address, keys: KeysFolder = None, insecure: Insecure = False) -> None:
    """Ask a server whether it is serving, by gRPC's health protocol."""
    from byzwire.common.storage.keys import CERTIFICATE
    from byzwire.common.wire.grpc_options import split_address
    from byzwire.common.wire.health import require_serving

    split_address(server, "--server")
    credentials = keys_from(keys, insecure)
    require_serving(server, credentials.read(CERTIFICATE) if credentials else None)
    print("serving")
