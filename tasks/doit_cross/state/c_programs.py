"""Building our own C code, such as the agent. The result goes in the cache that a user's checkouts share."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from doit_cross.model.advice import install_advice
from doit_cross.model.command import Command
from doit_cross.model.errors import Unavailable
from doit_cross.state.digests import content_hash
from doit_cross.state.session import Session
from doit_cross.state.signature import fingerprint
from doit_cross.system.hosts import host_system
from doit_cross.system.locks import locked
from doit_cross.system.processes import capture, core_count
from doit_cross.system.trimming import mark_used, trim
from doit_cross.system.user_cache import user_cache_folder

INSTALL_COMPILER = f"this host needs a C compiler; {install_advice('gcc libc6-dev')}"
LIBRARY = ("-shared", "-fPIC", "-fvisibility=hidden", "-fno-delete-null-pointer-checks", "-foptimize-sibling-calls")
"""Our dlopen must end in a jump, or the loader would search the library's RUNPATH in place of the caller's."""

_HOST_COMPILERS = ("cc", "gcc", "clang")  # not $CC, which often names a cross compiler
_OPTIONS = ("-std=gnu11", "-O1", "-w", "-s", "-Wl,--as-needed")
"""`--as-needed` stops a C++ compiler from linking its runtime, which a device may lack. A first run waits for the
compiler, which takes half as long again at -O2."""
_MOST_BYTES = 100e6


def built_once(
    session: Session,
    what: str,
    sources: Sequence[Path],
    flags: Sequence[str] = (),
    compiler: Command | None = None,
    check: Callable[[Path], None] = lambda built: None,
) -> Path:
    """Return a program or library, and build it if need be. Without a `compiler`, it is for this host."""
    headers = sorted(header for folder in {source.parent for source in sources} for header in folder.glob("*.h"))
    digests = session.digests.of_all(map(str, (*sources, *headers, *(compiler.argv[:1] if compiler else ()))))
    target = compiler.argv if compiler else (os.uname().machine, host_system.glibc_version() or "")
    key = fingerprint({"": "\0".join([*digests.values(), *target, *flags])})
    if known := _intact(session, Path(session.store.read("programs", key, str) or os.devnull)):
        mark_used(known.parent)
        return known
    folder = programs_folder() / key
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):  # as in a container whose user has no home
        folder = session.state / "work" / "programs" / key
    try:
        with locked(folder / ".lock"):
            found = next(filter(None, (_intact(session, path) for path in folder.glob("[!.]*"))), None)
            path = found or _build(session, what, sources, flags, compiler, check, folder)
    except OSError as error:
        remedy = "free some space there, or set DOIT_CROSS_CACHE to another folder"
        raise Unavailable(f"cannot keep {what} in {folder}: {error.strerror}", remedy) from None
    mark_used(folder)
    if not found:
        trim(folder.parent.glob("[0-9a-f]" * len(key)), _MOST_BYTES)  # the user may have named the folder
    session.store.write("programs", key, str(path), only_here=True)
    return path


def programs_folder() -> Path:
    return user_cache_folder() / "programs"


def plain_path(path: Path) -> str:
    """Return a name for a file that has no space, colon or comma. The loader and qemu split their lists at those."""
    return _open_path(path, os.getpid()) if {" ", ":", ","} & set(str(path)) else str(path)


@functools.cache
def _open_path(path: Path, process: int) -> str:
    return f"/proc/{process}/fd/{os.open(path, os.O_RDONLY)}"


def _intact(session: Session, path: Path) -> Path | None:
    return path if content_hash(session.digests.of(path)) == path.name else None


def _build(
    session: Session,
    what: str,
    sources: Sequence[Path],
    flags: Sequence[str],
    compiler: Command | None,
    check: Callable[[Path], None],
    folder: Path,
) -> Path:
    remedy = f"check that {compiler.argv[0]} can build a C program" if compiler else INSTALL_COMPILER
    if compiler is None:
        if not (found := next(filter(None, map(session.machine.which, _HOST_COMPILERS)), None)):
            raise Unavailable("there is no C compiler for this host", remedy)
        compiler = Command((str(found),))

    def run(*args: str | Path) -> None:
        done = capture([*compiler.argv, *flags, *_OPTIONS, *map(str, args)], cwd=compiler.cwd, env=compiler.env)
        if done.code:
            raise Unavailable(f"cannot build {what}: {(done.err or done.out).strip()[:1500]}", remedy)

    from concurrent.futures import ThreadPoolExecutor

    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch, ThreadPoolExecutor(core_count()) as pool:
        built, objects = Path(scratch, "built"), [Path(scratch, f"{source.stem}.o") for source in sources]
        list(pool.map(lambda source, made: run("-c", "-o", made, "-x", "c", source), sources, objects))
        run("-o", built, *objects, "-ldl")
        check(built)
        return built.replace(folder / content_hash(session.digests.of(built)))
