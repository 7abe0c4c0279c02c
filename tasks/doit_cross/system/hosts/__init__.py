"""The operating system of this host. What only Linux can do is asked of `host_system`, which has a way without it.

The preloaded library, strace, the launcher's client and the stopwatch are for Linux too. None is built or started
unless `host_system.is_linux`.
"""

import os

from doit_cross.system.hosts.linux import Linux
from doit_cross.system.hosts.posix import Posix

host_system = Linux() if os.uname().sysname == "Linux" else Posix()
