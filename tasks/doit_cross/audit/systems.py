"""The libraries and symbols that Android and Linux provide."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from doit_cross.model.android import ANDROID_LIBRARIES

BIONIC_VERSIONS = {
    "LIBC_N": 24, "LIBC_O": 26, "LIBC_OMR1": 27, "LIBC_P": 28, "LIBC_Q": 29, "LIBC_R": 30, "LIBC_S": 31,
    "LIBC_T": 33, "LIBC_U": 34, "LIBC_V": 35, "LIBC_36": 36, "LIBC_37": 37,
}  # fmt: skip
LATE_BIONIC_SYMBOLS = {
    name: level
    for level, names in {
        23: "__register_atfork stdin stdout stderr fmemopen open_memstream mempcpy strerror_l __gnu_strerror_r",
        24: "getifaddrs freeifaddrs preadv pwritev pthread_barrier_init pthread_spin_init strchrnul lockf",
        26: "nl_langinfo pthread_getname_np getdomainname catopen shmget mblen",
        28: "aligned_alloc getrandom getentropy posix_spawn posix_spawnp glob iconv_open syncfs fread_unlocked",
        29: "reallocarray getloadavg timespec_get",
        30: "memfd_create statx renameat2 mlock2 pthread_cond_clockwait sem_clockwait thrd_create",
        33: "backtrace backtrace_symbols",
        34: "copy_file_range close_range",
    }.items()
    for name in names.split()
}
"""The commonest causes of a failure to load on an old phone, for when there is no NDK to ask."""

_C_LIBRARY = re.compile(
    r"lib(c|m|dl|pthread|rt|util|resolv|anl|mvec|BrokenLocale|nsl|thread_db)\.so\.[0-9]|ld-(linux|musl)[\w.-]*"
    r"|libc\.musl-\w+\.so\.1"
)
GCC_RUNTIMES = frozenset({"libgcc_s.so.1", "libstdc++.so.6", "libatomic.so.1"})
COMMON_ON_LINUX = frozenset(
    "libz.so.1 libexpat.so.1 libX11.so.6 libXext.so.6 libXrender.so.1 libICE.so.6 libSM.so.6 "  # noqa: SIM905
    "libglib-2.0.so.0 libgobject-2.0.so.0 libgthread-2.0.so.0".split()
)
"""The further libraries that the manylinux policies count on. A project may bring its own copy of one."""
_GRAPHICS_LOADERS = ("libGL.so.1", "libEGL.so.1", "libGLESv2.so.2", "libvulkan.so.1", "libOpenCL.so.1")
_ON_EVERY_LINUX = GCC_RUNTIMES.union(COMMON_ON_LINUX, _GRAPHICS_LOADERS)
_ON_EVERY_MUSL = frozenset({"libc.so", "libz.so.1"})

ANDROID_CXX_RUNTIMES = frozenset({"libc++_shared.so", "libgnustl_shared.so", "libstlport_shared.so"})
CXX_RUNTIMES = ANDROID_CXX_RUNTIMES | {"libstdc++.so.6", "libc++.so.1", "libc++abi.so.1"}
RUNTIME_CEILINGS = {
    (2, 5): ("3.4.8", "1.3.1", "4.2.0"), (2, 12): ("3.4.13", "1.3.3", "4.3.0"), (2, 17): ("3.4.19", "1.3.7", "4.8.0"),
    (2, 24): ("3.4.22", "1.3.10", "4.8.0"), (2, 26): ("3.4.24", "1.3.11", "7.0.0"),
    (2, 31): ("3.4.28", "1.3.12", "7.0.0"), (2, 34): ("3.4.29", "1.3.13", "11.0"),
    (2, 35): ("3.4.30", "1.3.13", "12.0.0"), (2, 39): ("3.4.33", "1.3.15", "14.0.0"), (2, 42): (),
}  # fmt: skip
"""The newest GLIBCXX, CXXABI and GCC versions on all the systems that have a glibc, by the manylinux policies."""

PYTHON_API = re.compile(r"_?Py[A-Z_]")
NODE_API = re.compile(r"(napi|node|uv|js|bare)_|_Z.{0,4}(4node|2v8)")
_DEBUGGER_API = re.compile(r"ps_")


def host_symbols(path: str, exports: Iterable[str]) -> re.Pattern[str] | None:
    """Return the symbols that a module takes from the program that loads it, or None if it is no such module."""
    if is_python_module(exports):
        return PYTHON_API
    if path.endswith((".node", ".bare")) or any(
        name.startswith(("napi_register_module_v", "node_register_module_v")) for name in exports
    ):
        return NODE_API
    return _DEBUGGER_API if path.rpartition("/")[2].startswith("libthread_db") else None


def is_musl_library(soname: str) -> bool:
    return is_c_library(soname) and "musl" in soname


def is_on_every_musl(soname: str) -> bool:
    """Return whether the musllinux policies count on a library."""
    return soname in _ON_EVERY_MUSL or is_musl_library(soname)


def is_c_library(soname: str) -> bool:
    """Return whether a library is part of glibc or musl."""
    return bool(_C_LIBRARY.fullmatch(soname))


def is_python_library(soname: str) -> bool:
    return bool(re.fullmatch(r"libpython3(\.[0-9]+[a-z]*)?\.so(\.1\.0)?", soname))


def is_python_module(exports: Iterable[str]) -> bool:
    return any(name.startswith(("PyInit_", "PyModExport_")) for name in exports)


def is_system_library(soname: str, system: str, further: Iterable[str] = ()) -> bool:
    """Return whether `system` provides a library. `system` is `android`, `linux`, or empty for either."""
    return (
        (system != "linux" and soname in ANDROID_LIBRARIES)
        or (system != "android" and (is_c_library(soname) or soname in _ON_EVERY_LINUX))
        or any(fnmatchcase(soname, glob) for glob in further)
    )
