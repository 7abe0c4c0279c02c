"""The store that holds one copy of each file content on a device, shared by all tests, variants and checkouts.

The host's record is never trusted alone. A blob counts as present if its stat key is the one that it had on arrival, or
else if the agent computes the right hash for it.
"""

import contextlib
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from doit_cross.devices.base import Meter, StagedFile, read_checked
from doit_cross.devices.remote import delta, file_requests
from doit_cross.devices.remote.blobs import BLOBS, PRIVATE, Blob, prepare_blobs
from doit_cross.devices.remote.connection import Connection
from doit_cross.devices.remote.file_requests import FOLDER, size_in
from doit_cross.devices.remote.transfer import Patch, Proof, Uploader
from doit_cross.state.store import Store

Known = dict[str, tuple[str, float]]
"""Each blob's stat key, and when we last used it. A blob is named by its path in our folder."""
Wanted = Mapping[str, StagedFile]
"""Files by the paths of their blobs."""
_SIBLING_SIZES = range(3 << 19, 32 << 20)
_FAST_LINK = 80e6


class BlobStore:
    """The content-addressed store on one device. It sends what is missing, and evicts what was used longest ago."""

    def __init__(self, device: str, known: Known, uploader: Uploader, store: Store) -> None:
        self.known = known
        self._uploader = uploader
        self._device = device
        self._store = store
        self._sizes: dict[str, int] | None = None
        self._sibling: tuple[str, bytes] | None = None
        self._pins: dict[object, tuple[Collection[str], ...]] = {}
        self._last_shared: Collection[str] = ()
        self._pinning = threading.Lock()
        self._sending = threading.Lock()

    def forget_sizes(self) -> None:
        self._sizes = None

    @contextlib.contextmanager
    def pinned(self, paths: Collection[str], shared: Collection[str] = ()) -> Iterator[None]:
        """Protect blobs from eviction for the length of the context. Test after test pins the same `shared` ones."""
        token = object()
        with self._pinning:
            self._pins[token] = paths, shared
        try:
            yield
        finally:
            with self._pinning:
                del self._pins[token]
            self._use(paths)
            if shared and shared is not self._last_shared:
                self._last_shared = shared
                self._use(shared)

    def missing(self, connection: Connection, wanted: Wanted) -> dict[str, StagedFile]:
        """Return the wanted files whose blobs are absent or damaged."""
        found = file_requests.stat_keys_of(connection, wanted)
        doubtful = {path: wanted[path] for path, stat_key in found.items() if not self._is_known(path, stat_key)}
        with prepare_blobs(doubtful) as blobs:
            for blob in blobs:
                is_likely = file_requests.is_file(found[blob.path], blob.size, blob.mode)
                if is_likely and file_requests.md5_of(connection, blob.path) == blob.md5():
                    self._remember(blob, found[blob.path], self._blocks(blob))
        return {path: file for path, file in wanted.items() if not self._is_known(path, found.get(path))}

    def ensure(self, connection: Connection, wanted: Wanted, room: float, meter: Meter) -> None:
        """Send what is missing, and leave at most `room` bytes of blobs. The caller pins what it wants."""
        if not (missing := self.missing(connection, wanted)):
            return
        with self._sending:
            found = file_requests.stat_keys_of(connection, missing)  # another thread may have sent them meanwhile
            missing = {path: file for path, file in missing.items() if not self._is_known(path, found.get(path))}
            self._evict(connection, found.keys() & missing.keys())
            with prepare_blobs(missing) as blobs:
                if blobs:
                    self._send(connection, blobs, room, meter)

    def trim(self, connection: Connection, room: float) -> bool:
        """Evict blobs until `room` bytes or only pinned blobs are left. Return whether any was evicted."""
        with self._sending:
            return self._make_room(connection, room)

    def evict_private(self, connection: Connection) -> None:
        """Remove every private blob, whichever job sent it."""
        with self._sending:
            self._evict(connection, [path for path in self._all_sizes(connection) if path.endswith(PRIVATE)])

    def _use(self, paths: Iterable[str]) -> None:
        now = time.time()
        self.known.update({path: (entry[0], now) for path in paths if (entry := self.known.get(path))})

    def _is_known(self, path: str, stat_key: str | None) -> bool:
        entry = self.known.get(path)
        return entry is not None and entry[0] == stat_key

    def _send(self, connection: Connection, blobs: Sequence[Blob], room: float, meter: Meter) -> None:
        large = (blob for blob in blobs if blob.size >= delta.WORTH_IT)
        last = {blob.path: old for blob in large if (old := self._store.read("blocks", self._key(blob), delta.Blocks))}
        blocks = {blob.path: self._blocks(blob) for blob in blobs}
        self._use(old.content for old in last.values())
        self._make_room(connection, room - sum(blob.size for blob in blobs))
        bases = file_requests.stat_keys_of(connection, {old.content for old in last.values()})
        patches: dict[str, Patch] = {}
        for blob in blobs:
            old, new = last.get(blob.path), blocks[blob.path]
            if old and new and (base := bases.get(old.content, FOLDER)) != FOLDER:
                with contextlib.suppress(OSError):
                    if pieces := delta.pieces(blob.file.source, new, old):
                        is_certain = old.size == new.size and self._is_known(old.content, base)
                        patches[blob.path] = Patch(old.content, pieces, Proof(base, new.sums) if is_certain else None)
            if blob.path not in patches and (patch := self._from_sibling(blob)):
                patches[blob.path] = patch
        try:
            stat_keys = self._uploader.send(connection, blobs, patches, meter)
        except BaseException:
            self.forget_sizes()
            raise
        for blob in blobs:
            self._remember(blob, stat_keys[blob.path], blocks.get(blob.path))

    def _from_sibling(self, blob: Blob) -> Patch | None:
        """Describe a program by the last one that was sent whole, if the link is slow enough for that to pay."""
        if blob.file.role != "program" or blob.size not in _SIBLING_SIZES or self._uploader.rate > _FAST_LINK:
            return None
        content = b"".join(blob.chunks())
        if self._sibling and (pieces := delta.similar_pieces(content, self._sibling[1])):
            return Patch(self._sibling[0], pieces)
        self._sibling = blob.path, content
        return None

    def _key(self, blob: Blob) -> str:
        return f"{self._device} {blob.origin}"

    def _blocks(self, blob: Blob) -> delta.Blocks | None:
        if blob.size < delta.WORTH_IT:
            return None
        sums = list(map(delta.block_hash, read_checked(blob.file, blob.size, delta.BLOCK)))
        return delta.Blocks(blob.path, blob.size, sums)

    def _remember(self, blob: Blob, stat_key: str, blocks: delta.Blocks | None) -> None:
        self.known[blob.path] = stat_key, time.time()
        if (sizes := self._sizes) is not None:
            sizes[blob.path] = blob.size
        if blocks:
            self._store.write("blocks", self._key(blob), blocks)

    def _all_sizes(self, connection: Connection) -> dict[str, int]:
        if (sizes := self._sizes) is None:
            earlier = set(self.known)
            found = file_requests.listing(connection, BLOBS)
            by_arrival = sorted(found.items(), key=lambda item: file_requests.ctime_in(item[1]))
            sizes = self._sizes = {
                f"{BLOBS}/{name}": size_in(stat_key) for name, stat_key in by_arrival if name and stat_key != FOLDER
            }
            for path in earlier - sizes.keys():
                self.known.pop(path, None)
        return sizes

    def _make_room(self, connection: Connection, room: float) -> bool:
        sizes = self._all_sizes(connection)
        excess = sum(list(sizes.values())) - room
        if excess <= 0:
            return False
        with self._pinning:
            victims = []
            for path in sorted(sizes, key=lambda path: self.known.get(path, ("", 0.0))[1]):
                if excess > 0 and not any(path in pins for both in self._pins.values() for pins in both):
                    victims.append(path)
                    excess -= sizes[path]
            self._evict(connection, victims)
        return bool(victims)

    def _evict(self, connection: Connection, paths: Collection[str]) -> None:
        for path in paths:
            self.known.pop(path, None)
            (self._sizes or {}).pop(path, None)
        file_requests.change(connection, remove=paths)
