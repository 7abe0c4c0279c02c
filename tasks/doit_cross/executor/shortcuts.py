"""The ways in which a test on this host may run more cheaply, because of what its last run showed.

The trace of each run shows whether a shortcut held. If it did not, the test starts again without it.
"""

from msgspec import Struct

SHORT_SECONDS = 0.25
"""Above this, strace's few milliseconds do not matter, and qemu's trace of every call may cost more."""


class Shortcuts(Struct, frozen=True, omit_defaults=True):
    """What a test can do without."""

    is_short: bool = False
    needs_strace: bool = False
    """Whether qemu's own trace has ever missed something that the test did, or may have made it fail."""
    failed_as: str = ""
    """The test's signature, if it has just failed under qemu's trace. A pass with the same one suspects the trace."""
    spares_working_folder: bool = False
    """Whether it used none of the files in its working folder. They are then left out, if they are many."""

    @property
    def spares_strace(self) -> bool:
        return self.is_short and not self.needs_strace
