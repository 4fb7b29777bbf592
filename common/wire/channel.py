"""A client's way to a server: straight there, or through the proxy that its environment names."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import grpc

from byzwire.common.wire.grpc_options import Options


def proxy_for(address: str) -> str | None:
    """The URL in `https_proxy`, unless `no_proxy` exempts the address or it is on this machine."""
    host = address.rpartition(":")[0].strip("[]").lower()
    with suppress(ValueError):
        if host == "localhost" or ip_address(host).is_loopback or ip_address(host).is_unspecified:
            return None
    proxy = getproxies().get("https")
    if not proxy or proxy_bypass(address):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def route_to(address: str) -> str:
    """The way in words, without the proxy's password."""
    proxy = proxy_for(address)
    return f"{address}, through the proxy {proxy.rpartition('@')[2]}" if proxy else address


def channel_to(address: str, certificate: bytes | None, options: Options) -> grpc.aio.Channel:
    """It trusts that one certificate, or with none is plaintext."""
    proxy = proxy_for(address)
    options = [*options, ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0)]
    if certificate:
        return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(certificate), options)
    return grpc.aio.insecure_channel(address, options)
