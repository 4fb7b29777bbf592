"""Capping this network namespace's link, each way, with the kernel's token bucket filter (tc tbf)."""

import re

from byzwire.common.errors import InputError, RunError

_UNITS = {"k": 10**3, "m": 10**6, "g": 10**9}
_SLOWEST, _FASTEST = 8 * 10**3, 30 * 10**9
_INGRESS, _ALL_PROTOCOLS = 0xFFFF0000, 3


def parse_rates(text: str, option: str) -> tuple[int, int]:
    """Bits a second, out and in, from RATE or OUT/IN."""
    parts = re.sub(r"\s|/s\b", "", text.lower()).split("/")
    matches = [re.fullmatch(r"(\d+(?:\.\d+)?)([kmg])bit", part, re.ASCII) for part in parts]
    rates = [round(float(match[1]) * _UNITS[match[2]]) if match else 0 for match in matches]
    if len(rates) > 2 or not all(_SLOWEST <= rate <= _FASTEST for rate in rates):
        raise InputError(f"{option} {text}: write a rate from 8kbit to 30gbit, or OUT/IN: 1gbit/100mbit")
    return rates[0], rates[-1]


def cap(interface: str, outward: int, inward: int) -> None:
    """Only what leaves a device can queue, so arrivals are sent through a device of their own first."""
    from pyroute2 import IPRoute, NetlinkError

    try:
        with IPRoute() as route:
            route.link("add", ifname="arrivals", kind="ifb", state="up")
            (link,), (arrivals,) = (route.link_lookup(ifname=name) for name in (interface, "arrivals"))
            route.tc("add", "ingress", link, _INGRESS)
            redirect = {"kind": "mirred", "direction": "egress", "action": "redirect", "ifindex": arrivals}
            everything = {"protocol": _ALL_PROTOCOLS, "keys": ["0x0/0x0+0"], "target": 0x10000}
            route.tc("add-filter", "u32", link, parent=_INGRESS, action=redirect, **everything)
            for device, rate in [(link, outward), (arrivals, inward)]:
                burst = max(3100, rate // 8000)  # A millisecond's worth, or two frames.
                queue = max(1 << 16, rate // 40)  # A fifth of a second's worth.
                route.tc("add", "tbf", device, 0x10000, rate=f"{rate}bit", burst=burst, limit=queue)
    except NetlinkError as error:
        raise RunError(f"cannot cap {interface}: {error.args[1]}; it needs NET_ADMIN, tbf and ifb") from None
