"""Removing one warning of Android 7's linker from a test's output.

That linker does not know DF_1_PIE, which every newer NDK sets, and says so whenever a program starts. The line would
break an anchored PASS_REGULAR_EXPRESSION.
"""

import re

FIXED_IN_API_LEVEL = 26
_START = b"WARNING: linker: "
_WARNING = re.compile(rb"(?m)^WARNING: linker: .*[Uu]nsupported flags DT_FLAGS_1=0x[0-9a-f]+\n")
_LONGEST = 8192


class LinkerWarningFilter:
    """Removes the warning from a stream. The linker writes it in parts, so a possible start of it is buffered."""

    def __init__(self) -> None:
        self.held = b""
        """The buffered bytes, which the caller must forward when the stream has ended."""

    def feed(self, data: bytes) -> bytes:
        data = _WARNING.sub(b"", self.held + data)
        last_line = data[data.rfind(b"\n") + 1 :]
        self.held = last_line if _START.startswith(last_line[: len(_START)]) and len(last_line) < _LONGEST else b""
        return data[: len(data) - len(self.held)]
