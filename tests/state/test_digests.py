"""Large installed files are hashed once for all of a user's checkouts."""

import hashlib
import os
import time

from doit_cross.state import digests
from doit_cross.state.store import Store


def test_an_installed_tool_is_hashed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    tool, hashed = tmp_path / "usr/tool", []
    tool.parent.mkdir()
    monkeypatch.setenv("DOIT_CROSS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "_INSTALLED", (f"{tool.parent}/",))
    monkeypatch.setattr(hashlib, "file_digest", lambda *args, real=hashlib.file_digest: hashed.append(1) or real(*args))
    for count, content in enumerate((b"a" * (1 << 20), b"b" * (1 << 20)), start=1):
        tool.write_bytes(content)
        os.utime(tool, (0, 0))
        time.sleep(0.05)  # a file that has only just changed is not remembered
        for checkout in ("one", "two"):
            found = digests.Digests(Store(tmp_path / checkout / "state", print)).of(tool)
            assert found == hashlib.sha256(content).hexdigest()
        assert len(hashed) == count
