"""Giving a program on a phone or board the descriptors that its caller has open, as after `3>file`."""

import fcntl
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Sequence

from doit_cross.devices.base import Descriptor, Node, SandboxSpec, StagedFile
from doit_cross.devices.launcher.caller import Caller
from doit_cross.executor.mirror.mirror import Asker, Mirror
from doit_cross.model.errors import NotGiven
from doit_cross.system.files import sha256_of
from doit_cross.system.hosts import host_system

_LARGEST_INPUT = 64 << 20
_numbers = itertools.count()


class Descriptors:
    """The descriptors of one program, apart from its standard streams that are pipes."""

    def __init__(self, mirror: Mirror, asker: Asker, caller: Caller, argv: Sequence[str]) -> None:
        self._mirror, self._asker, self._caller = mirror, asker, caller
        self.there: list[Descriptor] = []
        self._afterwards: list[Callable[[int], object]] = []
        """For each, what to do with the offset at which the program left it."""
        if os.fstat(caller.streams[0]).st_size < _LARGEST_INPUT:
            self._add_file(0, caller.streams[0])
        for number, ours in caller.others.items():
            same = next((at for at, each in enumerate(caller.streams) if os.path.sameopenfile(each, ours)), None)
            if same is not None:
                self._add(Descriptor(number, f"&{same}"), lambda offset: None)
            elif not self._add_file(number, ours):
                self._add_stream(number, ours, is_named=any(arg.endswith(f"/fd/{number}") for arg in argv))

    @property
    def has_stdin(self) -> bool:
        return any(each.number == 0 for each in self.there)

    def finish(self, offsets: Sequence[int]) -> None:
        for step, offset in zip(self._afterwards, offsets, strict=False):  # after a timeout there are none
            step(offset)

    def _add(self, descriptor: Descriptor, afterwards: Callable[[int], object]) -> None:
        self.there.append(descriptor)
        self._afterwards.append(afterwards)

    def _add_file(self, number: int, ours: int) -> bool:
        """Open the same file there, if it has a path that is shared."""
        path, status = host_system.path_of(ours) or "", os.fstat(ours)
        if path == os.devnull and number:
            self._add(Descriptor(number, path, os.O_RDWR), lambda offset: None)
            return True
        if not (stat.S_ISREG(status.st_mode) and os.path.exists(path) and os.path.samestat(status, os.stat(path))):
            return False
        if there := self._mirror.give(self._asker, self._mirror.files.context.paths.respelled(path)):
            flags, offset = fcntl.fcntl(ours, fcntl.F_GETFL), os.lseek(ours, 0, os.SEEK_CUR)
            opened = Descriptor(number, there, flags & os.O_ACCMODE, bool(flags & os.O_APPEND), offset)
            self._add(opened, lambda left_at: os.lseek(ours, left_at, os.SEEK_SET))
        return bool(there)

    def _add_stream(self, number: int, ours: int, *, is_named: bool) -> None:
        """Let a file stand in for a pipe. Taking input that the program may not want would rob the script of it."""
        sandbox, place = self._mirror.sandbox, f"watch/descriptor.{next(_numbers)}"
        there, access = f"{sandbox.path}/{place}", fcntl.fcntl(ours, fcntl.F_GETFL) & os.O_ACCMODE
        if access == os.O_WRONLY:
            sandbox.add(SandboxSpec((), nodes=(Node(place, "placeholder", 0o600),)))
            self._add(
                Descriptor(number, there, access), lambda offset: self._caller.write_to(ours, sandbox.read(place))
            )
        elif access == os.O_RDONLY and is_named:
            with tempfile.NamedTemporaryFile() as copy, open(ours, "rb", closefd=False) as source:
                shutil.copyfileobj(source, copy)
                copy.flush()
                staged = StagedFile(place, copy.name, sha256_of(copy.name), "data", 0o600, is_private=True)
                sandbox.add(SandboxSpec((staged,)))
            self._add(Descriptor(number, there), lambda offset: None)
        else:
            sandbox.add(SandboxSpec((), nodes=(Node(place, "placeholder", 0o600, size=1),)))
            self._add(Descriptor(number, there, access), lambda offset: _check_unused(number, offset))


def _check_unused(number: int, offset: int) -> None:
    if offset:
        problem = f"a program used descriptor {number}, a pipe or socket that only this host has"
        raise NotGiven(problem, "give it a file or its standard input, or test under qemu")
