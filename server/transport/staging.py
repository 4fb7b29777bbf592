"""Room for the long replies that are still arriving, so that every worker may upload at once."""

import mmap
import weakref
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from byzwire.common.storage.files import writing
from byzwire.common.wire.grpc_options import CHUNK_BYTES


class Staging:
    """Buffers are in memory up to `budget` bytes in all, and beyond that in nameless files in `folder`."""

    def __init__(self, budget: int, folder: Path) -> None:
        self.free = budget
        self._folder = folder

    def allocate(self, size: int) -> memoryview:
        if size > self.free:
            return self._on_disk(size)
        buffer = np.empty(size, np.uint8)
        self.free -= size
        weakref.finalize(buffer, self._release, size)
        return buffer.data

    def _release(self, size: int) -> None:
        self.free += size

    def _on_disk(self, size: int) -> memoryview:
        with writing(self._folder), TemporaryFile(dir=self._folder) as file:
            # Written out now, since a full disk would otherwise kill the process when the map is filled.
            zeros = bytes(CHUNK_BYTES)
            for _ in range(0, size, CHUNK_BYTES):
                file.write(zeros)
            file.flush()
            return memoryview(mmap.mmap(file.fileno(), size))
