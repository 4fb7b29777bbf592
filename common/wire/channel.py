"""A client's way to a server."""

import grpc

from byzwire.common.wire.transport import Options


def channel_to(address: str, certificate: bytes | None, options: Options) -> grpc.aio.Channel:
    """It trusts that one certificate, or with none is plaintext."""
    if certificate:
        return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(certificate), options)
    return grpc.aio.insecure_channel(address, options)
