"""Taking a package's version from git, for a project that declares none."""

import contextlib
import re
from pathlib import Path

from doit_cross.model.errors import Unavailable
from doit_cross.system.processes import capture

# Without --abbrev, the commit's name would be shorter in a smaller clone.
_DESCRIBE = ("git", "describe", "--tags", "--long", "--abbrev=7", "--match=*[0-9]*")
_DESCRIBED = re.compile(r"(?P<tag>.+)-(?P<distance>[0-9]+)-(?P<commit>g[0-9a-f]+)")
_BEFORE_THE_NUMBER = re.compile(r"^(.*?[/_-])??[vV]?(?=[0-9])")


def tagged_version(*folders: Path) -> str:
    """Return the number in this commit's tag, such as 1.2 for `v1.2` or `net-1.2`, or "" if git has no tag.

    A later commit is not that release, so it gets `git describe`'s form, such as `1.2-5-g1a2b3c4`.
    The first of these folders that is in a git repository decides.
    """
    for folder in folders:
        if any((parent / ".git").exists() for parent in (folder, *folder.parents)):
            with contextlib.suppress(Unavailable):
                found = _DESCRIBED.fullmatch(capture(_DESCRIBE, cwd=folder).out.strip())
                if not found:
                    return ""
                number = _BEFORE_THE_NUMBER.sub("", found["tag"], count=1)
                return number if found["distance"] == "0" else f"{number}-{found['distance']}-{found['commit']}"
    return ""
