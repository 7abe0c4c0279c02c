"""The inherited environment variables that a program gets on a phone or board."""

import os
import re
from collections.abc import Mapping

from doit_cross.elf.cache import ElfCache
from doit_cross.observe.inputs import session_variables
from doit_cross.state.session import Session
from doit_cross.system.secrets import is_secret_variable

_ABOUT_THIS_HOST = re.compile(
    r"HOME|TMPDIR|USER|LOGNAME|SHELL|LANG.*|(LC|LD|XDG|QEMU|ANDROID|OCL|POCL)_.*|(?i:.*_proxy)"
)
_FOR_EVERY_DEVICE = re.compile(r"(GTEST|GLOG|FLAGS|G?OMP|BENCHMARK|BOOST_TEST)_.*|.*SAN_OPTIONS|TZ")


def stays_on_this_host(name: str) -> bool:
    """Return whether an inherited variable describes this host or holds a secret, so that no phone or board gets it."""
    return bool(_ABOUT_THIS_HOST.fullmatch(name) or session_variables([name])) or is_secret_variable(name)


class DeviceVariables:
    """A session service that chooses among this run's variables."""

    def __init__(self, session: Session) -> None:
        self._elf_cache = session.service(ElfCache)
        self._portable = tuple(name for name in sorted(os.environ) if not stays_on_this_host(name))

    def for_code(self, code: Mapping[str, str]) -> dict[str, str]:
        """Return the frameworks' variables, and those that these files name. `code` gives each file's digest."""
        found = (
            self._elf_cache.find(path, digest, "device variables", self._portable) for path, digest in code.items()
        )
        names = set(filter(_FOR_EVERY_DEVICE.fullmatch, self._portable)).union(*found)
        return {name: os.environ[name] for name in sorted(names)}
