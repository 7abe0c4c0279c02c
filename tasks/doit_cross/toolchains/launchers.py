"""Compiler launchers: ccache, distcc, or ccache and then distcc."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from doit_cross.api import Machine
from doit_cross.config.resolved import Build
from doit_cross.model.advice import install_advice
from doit_cross.model.errors import UsageError
from doit_cross.system.files import resolve

STATS_LOG = ".doit-cross-ccache.log"
_STORAGE = r"[a-z+]+://|file:|redis\+unix:"
_SIZE = r"\d+(\.\d+)? *([kKMGT]i?B?)?"
_HOST_AND_PORT = r"(\[[\w:.]+\]|\w[\w.-]*)(?::([0-9]{1,5}))?"
_REMOTE_SERVER = rf"(redis|http)://(?:[^/\s|]*@)?{_HOST_AND_PORT}"
_DISTCC_SERVER = rf"{_HOST_AND_PORT}(?:[/,].*)?"
_PORTS = {"redis": 6379, "http": 80, "distcc": 3632}


class CompilerLauncher(Struct, frozen=True, kw_only=True):
    """The CMake defines and variables that make a build use ccache or distcc."""

    defines: dict[str, str] = {}
    env: dict[str, str] = {}
    """The variables, which may hold a password. They only say where to cache and compile, so no signature has them."""


def launcher_for(build: Build, machine: Machine) -> CompilerLauncher:
    ccache, hosts = build.settings.ccache, build.settings.distcc.hosts
    if not ccache.enabled and not hosts:
        return CompilerLauncher()
    env = {}
    if hosts:
        machine.require("distcc", f"{install_advice('distcc')}; or empty distcc.hosts")
        env = {"DISTCC_HOSTS": " ".join(hosts), "DISTCC_FALLBACK": "1"}
        if ccache.enabled:
            env["CCACHE_PREFIX"] = "distcc"
    if ccache.enabled:
        machine.require("ccache", f"{install_advice('ccache')}; or set ccache.enabled = false")
        env |= _ccache_environment(build)
    program = "ccache" if ccache.enabled else "distcc"
    return CompilerLauncher(
        defines={f"CMAKE_{language}_COMPILER_LAUNCHER": program for language in ("C", "CXX")}, env=env
    )


def servers_of(build: Build) -> Iterator[tuple[str, str, int]]:
    """Yield each server that a build would connect to by TCP, as the tool's name, the host and the port."""
    ccache = build.settings.ccache
    for scheme, host, port in re.findall(_REMOTE_SERVER, ccache.remote if ccache.enabled else ""):
        yield "ccache", host.strip("[]"), int(port or _PORTS[scheme])
    for spec in " ".join(build.settings.distcc.hosts).split():
        # A bare `localhost` means no server, `@HOST` goes through ssh, and the rest are options.
        if (found := re.fullmatch(_DISTCC_SERVER, spec)) and (found[1] != "localhost" or found[2]):
            yield "distcc", found[1].strip("[]"), int(found[2] or _PORTS["distcc"])


def cache_figures(build: Build) -> dict[str, float]:
    """Count this build's hits and misses since the last call. The user's own statistics are left alone."""
    log = _stats_log(build)
    try:
        with log.open("rb") as file:
            counts = Counter(line.strip() for line in file if not line.startswith(b"#"))
        log.unlink()
    except OSError:
        return {}
    hits = counts[b"direct_cache_hit"] + counts[b"preprocessed_cache_hit"]
    return {"ccache_hits": hits, "ccache_misses": counts[b"cache_miss"]}


def _ccache_environment(build: Build) -> dict[str, str]:
    ccache = build.settings.ccache
    _check_spelling("remote", ccache.remote, f"({_STORAGE}).*", "redis://HOST:6379")
    _check_spelling("max_size", ccache.max_size, _SIZE, "50G")
    settings = {
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_STATSLOG": str(_stats_log(build)),
        "CCACHE_DIR": ccache.dir and str(resolve(build.root, ccache.dir)),
        "CCACHE_BASEDIR": ccache.base_dir and str(resolve(build.root, ccache.base_dir)),
        "CCACHE_MAXSIZE": ccache.max_size,
        "CCACHE_REMOTE_STORAGE": ccache.remote,
        "CCACHE_SECONDARY_STORAGE": ccache.remote,  # its name before ccache 4.7
    }
    return {name: value for name, value in settings.items() if value}


def _check_spelling(key: str, value: str, pattern: str, example: str) -> None:
    """Reject a malformed setting, with which ccache would refuse every compile as if the build were broken."""
    is_placeholder = value.startswith("<")
    if value and not is_placeholder and not re.fullmatch(pattern, value):
        raise UsageError(f"ccache.{key} is not spelt as ccache wants it", f'write it as in {key} = "{example}"')


def _stats_log(build: Build) -> Path:
    return build.folder / STATS_LOG
