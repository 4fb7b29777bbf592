"""Who may open a stream: the holder of an id's token, for as long as the server has that token."""

import hmac
import re
from collections.abc import Callable, Iterable
from typing import Any

from byzwire.common.errors import InputError
from byzwire.common.wire.grpc_options import TOKEN_KEY, WORKER_KEY


class Authenticator:
    def __init__(self, workers: int, token: Callable[[int], str] | None) -> None:
        """`token` is asked anew each time, and raises InputError for a revoked id. None lets anyone in."""
        self._workers = workers
        self._token = token

    def identify(self, metadata: Iterable[Any]) -> int | None:
        """The id that a call's metadata proves, if any."""
        headers = {key: value for key, value in metadata}  # noqa: C416
        claimed = headers.get(WORKER_KEY, "")
        if not re.fullmatch("[0-9]{1,8}", claimed) or int(claimed) >= self._workers:
            return None
        worker = int(claimed)
        if self._token is None:
            return worker
        expected = _credential(self._token, worker)
        offered = headers.get(TOKEN_KEY, "").encode(errors="replace")
        return worker if expected and hmac.compare_digest(offered, expected) else None

    def revoked(self) -> list[int]:
        return [w for w in range(self._workers) if self._token and not _credential(self._token, w)]


def _credential(token: Callable[[int], str], worker: int) -> bytes | None:
    try:
        return f"Bearer {token(worker)}".encode()
    except InputError:
        return None
