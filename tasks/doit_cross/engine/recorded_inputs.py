"""The inputs that runs have recorded, wherever they lie, for `--watch` to poll."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from doit_cross.cmake.configured import configure_states, load_configure_record
from doit_cross.cmake.content_tracker import load_snapshot
from doit_cross.cmake.inventory import is_hidden_from_listings
from doit_cross.config.resolved import Build
from doit_cross.observe.inputs import CONTENT, PATH_KINDS, InputStates
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.session import Session
from doit_cross.system.files import is_within


class Reading(NamedTuple):
    """One input's state now, and whether a step recorded another."""

    path: str
    state: str
    is_stale: bool


class RecordedInputs:
    """The records as one run left them. `is_ignored` picks paths that are never inputs, such as the build folders'."""

    def __init__(self, session: Session, builds: Sequence[Build], is_ignored: Callable[[str], bool]) -> None:
        self.written = session.service(Leftovers).as_written()
        """The files that tests, CMake and the rules wrote."""
        plain = InputStates(session, {}, is_hidden_from_listings)
        # Every file that a test or any other step read was hashed. Those in the project are watched already.
        hashed = session.digests.known()
        records = [(plain, {CONTENT + path: hashed[path] for path in hashed if not is_within(path, session.root)})]
        for build in builds:
            configured, snapshot = load_configure_record(session, build), load_snapshot(session.store, build.name)
            self.written.update(configured.sources, configured.outputs, snapshot.outputs, snapshot.guarded)
            records.append((configure_states(session, build, {}), configured.inputs))
            records.append((plain, snapshot.inputs | snapshot.failed_inputs))

        def counts(key: str) -> bool:
            return key[0] in PATH_KINDS and plain.path(key) not in self.written and not is_ignored(plain.path(key))

        self._records = [(states, {key: old[key] for key in filter(counts, old)}) for states, old in records]

    def read(self) -> set[Reading]:
        return {
            Reading(states.path(key), state, state != recorded[key])
            for states, recorded in self._records
            for key, state in states.of(recorded).items()
        }
