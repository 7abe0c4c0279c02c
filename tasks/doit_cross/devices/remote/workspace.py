"""Our folder on a device: its blobs and sandboxes, kept under the size cap."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.config.devices import Devices
from doit_cross.devices.base import Meter, SandboxSpec, SharedData, StagedFile
from doit_cross.devices.remote import file_requests
from doit_cross.devices.remote.agent_source import AGENT_NAME, AGENT_PREFIX
from doit_cross.devices.remote.blob_store import BlobStore, Known
from doit_cross.devices.remote.blobs import BLOBS, prepare_blobs
from doit_cross.devices.remote.connection import Connection, DiskFull
from doit_cross.devices.remote.file_requests import FOLDER
from doit_cross.devices.remote.lease import Lease
from doit_cross.devices.remote.sandbox import RemoteSandbox
from doit_cross.devices.remote.sandbox_dirs import SANDBOXES, FileStates, SandboxDir, SandboxDirPool
from doit_cross.devices.remote.staging import Filler, StagingPlan, plan_staging
from doit_cross.devices.remote.transfer import Uploader
from doit_cross.model.errors import CrossError, DeviceLost, Unavailable
from doit_cross.state.session import Session

_MB = 1 << 20
_SCRATCH = "scratch"
"""The subfolder in which the agent receives files."""
_ABANDONED_SECONDS = 3600


class WorkspaceRecord(Struct):
    """The state of the device after the last run. It only saves work, and is checked before it is trusted."""

    known: Known = {}
    sandbox_dirs: dict[str, FileStates] = {}
    rate: float = 0.0


class Workspace:
    """Stages files and fills sandboxes in our folder on one device. It outlives a lost connection."""

    def __init__(self, device: str, settings: Devices, session: Session) -> None:
        self._key = f"{device} {settings.folder}"
        record = session.store.read("devices", self._key, WorkspaceRecord) or WorkspaceRecord()
        self._device = device
        self._session = session
        self._cap = settings.max_size_mb * _MB
        self._sandbox_dirs = SandboxDirPool(settings.parallel or 1, record.sandbox_dirs)
        self._uploader = Uploader(record.rate)
        self._blobs = BlobStore(self._key, record.known, self._uploader, session.store)
        self._settings = settings
        self._plan = functools.lru_cache(64)(self._new_plan)
        self._shared_plan = functools.lru_cache(8)(self._new_shared_plan)
        self._sent: set[StagingPlan] = set()
        """The shared files that have been sent ahead."""
        self._copying = replace(settings, link_above_kb=math.inf)
        """The settings for files that are added later, whose blobs may be evicted while the test runs."""

    def missing(self, connection: Connection, specs: Sequence[SandboxSpec]) -> list[StagedFile]:
        parts = dict.fromkeys(part for spec in specs for part in self._plan(spec).parts)
        wanted = {path: file for part in parts for path, file in part.contents.items()}
        missing = list(self._blobs.missing(connection, wanted).values())
        for spec in self._with_direct_files(specs):
            with self._sandbox_dirs.take(spec) as sandbox_dir:
                found, states = sandbox_dir.survey(connection) or {}, sandbox_dir.file_states
                for part in self._plan(spec).parts:
                    damaged = (path for path, key in part.direct.items() if states.get(path) != (key, found.get(path)))
                    missing += (part.files[path].file for path in damaged)
        return missing

    def stage(self, lease: Lease, specs: Sequence[SandboxSpec], meter: Meter, whole: bool) -> None:
        """Send the files of the first sandboxes that fit under the cap together.

        The rest are sent when their tests start.
        """
        wanted: dict[str, StagedFile] = {}
        taken = set() if whole else set(self._sent)
        total = copies = 0
        for plan in map(self._plan, specs):
            self._check_fit(plan)
            parts = [part for part in plan.parts if part not in taken]
            more = sum(size for part in parts for path, size in part.sizes.items() if path not in wanted)
            if not wanted or total + more + max(copies, plan.copied_bytes) <= self._cap:
                wanted.update(item for part in parts for item in part.contents.items())
                total, copies = total + more, max(copies, plan.copied_bytes)
                taken.update(plan.parts[:-1])
        self._sent |= taken
        if wanted:
            with self._leased(lease), self._blobs.pinned(wanted):
                self._retry_after_cleanup(
                    lease, lambda: self._blobs.ensure(lease.connection, wanted, self._room(), meter)
                )
        for spec in self._with_direct_files(specs) if whole else ():
            with self.sandbox(lease, spec, meter):
                pass

    @contextlib.contextmanager
    def sandbox(self, lease: Lease, spec: SandboxSpec, meter: Meter) -> Iterator[RemoteSandbox]:
        connection, plan = lease.connection, self._plan(spec)
        self._check_fit(plan)
        with (
            self._leased(lease),
            self._blobs.pinned(plan.contents, plan.shared.contents if plan.shared else ()),
            self._sandbox_dirs.take(spec) as sandbox_dir,
        ):

            def ensure(wanted: dict[str, StagedFile]) -> None:
                self._blobs.ensure(connection, wanted, self._room(sandbox_dir) - plan.copied_bytes, meter)

            send = functools.partial(self._uploader.send, connection, patches={}, meter=meter)
            filler = Filler(connection, sandbox_dir, ensure, send)
            self._retry_after_cleanup(lease, lambda: filler.populate(plan))

            def add(more: SandboxSpec) -> dict[str, str]:
                added = plan_staging(more, self._copying, may_go_directly=False)
                self._check_fit(added)
                with self._blobs.pinned(added.contents):
                    return filler.extend(added)

            try:
                yield RemoteSandbox(connection, sandbox_dir, plan, add)
            except DiskFull:
                self._blobs.trim(connection, 0)  # the next test may find room
                raise

    def close(self, lease: Lease | None) -> None:
        """Keep only the sandbox folders that would be slow to fill again, and save the record."""
        retained = [each for each in self._sandbox_dirs.all if each.is_costly and each.size < self._cap / 8]
        with contextlib.suppress(CrossError):
            if lease and lease.is_intact():
                self._clean_up(lease.connection, retained)
                for sandbox_dir in retained:
                    sandbox_dir.remove_leftovers(lease.connection)
                self._blobs.evict_private(lease.connection)
                self._blobs.trim(lease.connection, self._cap - sum(sandbox_dir.size for sandbox_dir in retained))
        record = WorkspaceRecord(
            dict(self._blobs.known),
            {sandbox_dir.name: sandbox_dir.file_states for sandbox_dir in retained},
            self._uploader.rate,
        )
        self._session.store.write("devices", self._key, record)

    def _new_plan(self, spec: SandboxSpec) -> StagingPlan:
        return plan_staging(spec, self._settings, self._shared_plan(spec.shared) if spec.shared else None)

    def _new_shared_plan(self, shared: SharedData) -> StagingPlan:
        return plan_staging(SandboxSpec(tuple(shared.files.values()), shared.folders), self._settings)

    def _with_direct_files(self, specs: Sequence[SandboxSpec]) -> list[SandboxSpec]:
        """Return one spec for each distinct set of files that go directly into a sandbox."""
        sets = {(spec.shared, frozenset(self._plan(spec).direct.items())): spec for spec in specs}
        return [spec for spec in sets.values() if any(part.direct for part in self._plan(spec).parts)]

    def _room(self, apart_from: SandboxDir | None = None) -> float:
        return self._cap - sum(
            sandbox_dir.size for sandbox_dir in self._sandbox_dirs.all if sandbox_dir is not apart_from
        )

    def _check_fit(self, plan: StagingPlan) -> None:
        if plan.blob_bytes + plan.copied_bytes <= self._cap:
            return
        with prepare_blobs({path: file for part in plan.parts for path, file in part.contents.items()}) as blobs:
            sizes = {blob.path: blob.size for blob in blobs}
        copies = (each for part in plan.parts for each in part.files.values() if not each.is_link)
        size = sum(sizes.values()) + sum(sizes.get(each.content, each.size) for each in copies)
        if size > self._cap:
            raise Unavailable(
                f"one test's files take {size / _MB:.1f} MB on {self._device}, over the cap of {self._cap / _MB:g} MB",
                "raise [devices] max_size_mb, or give the test less `data`",
            )

    def _retry_after_cleanup(self, lease: Lease, work: Callable[[], None]) -> None:
        """Try once more if the folder was wiped under us, or if the disk was full and we could make room."""
        try:
            work()
        except DeviceLost:
            raise
        except Unavailable as error:
            if lease.is_intact() and not (isinstance(error, DiskFull) and self._blobs.trim(lease.connection, 0)):
                raise
            with self._leased(lease):
                work()

    def _leased(self, lease: Lease) -> contextlib.AbstractContextManager[None]:
        def announce(holder: str) -> None:
            self._session.console.note(f"waiting for {self._device}, which is in use by {holder}")

        def take_over() -> None:
            self._blobs.forget_sizes()
            for sandbox_dir in self._sandbox_dirs.all:
                sandbox_dir.stop_watching()
            self._clean_up(lease.connection, self._sandbox_dirs.all)

        self._uploader.is_shared = lambda: lease.has_other_users
        return lease.held(announce, take_over)

    def _clean_up(self, connection: Connection, retained: Sequence[SandboxDir]) -> None:
        """Remove what other jobs and other releases left, and create our subfolders."""
        top = file_requests.listing(connection, ".", shallow=True)
        unwanted = [_SCRATCH, *(name for name in (SANDBOXES, BLOBS) if top.get(name, FOLDER) != FOLDER)]
        # A newer file may be an agent that another job is installing just now.
        long_ago = file_requests.ctime_in(top.get("holder", FOLDER)) - _ABANDONED_SECONDS
        agents = (name for name in top if name.startswith(AGENT_PREFIX) and name != AGENT_NAME)
        unwanted += (name for name in agents if file_requests.ctime_in(top[name]) < long_ago)
        if top.get(SANDBOXES) == FOLDER:
            others = file_requests.listing(connection, SANDBOXES, shallow=True).keys() - {
                "",
                *(sandbox_dir.name for sandbox_dir in retained),
            }
            unwanted += (f"{SANDBOXES}/{name}" for name in others)
        file_requests.change(connection, remove=unwanted, folders=[_SCRATCH, SANDBOXES, BLOBS])
