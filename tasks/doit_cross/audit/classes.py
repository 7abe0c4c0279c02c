"""What native code sees of a Java class file: its name, its `native` methods, and the symbols that a JVM looks for."""

import io
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

CLASS_MAGIC = b"\xca\xfe\xba\xbe"
_NATIVE = 0x100
_TEXT, _LONG, _DOUBLE, _CLASS = 1, 5, 6, 7
_CONSTANT_SIZES = {3: 4, 4: 4, 5: 8, 6: 8, 8: 2, 9: 4, 10: 4, 11: 4, 12: 4, 15: 3, 16: 2, 17: 4, 18: 4, 19: 2, 20: 2}
_ESCAPES = {"/": "_", "_": "_1", ";": "_2", "[": "_3"}


class DamagedClass(Exception):
    """The error for a class file that cannot be parsed."""


class NativeMethod(NamedTuple):
    """A Java method that is declared `native`."""

    owner: str
    """The class's name, such as `org/example/Net$Layer`."""
    name: str
    descriptor: str

    @property
    def java_name(self) -> str:
        dotted = f"{self.owner.replace('/', '.')}.{self.name}"
        return dotted.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")

    @property
    def short_symbol(self) -> str:
        return f"Java_{_mangled(self.owner)}_{_mangled(self.name)}"

    @property
    def long_symbol(self) -> str:
        return f"{self.short_symbol}__{_mangled(self.descriptor[1:].partition(')')[0])}"


class JavaClass(NamedTuple):
    """A class file."""

    name: str
    natives: list[NativeMethod]
    types: list[str]
    """The classes that are the types of its fields and annotations."""


def _mangled(text: str) -> str:
    """Mangle a name as JNI does. The text comes from a class file, so each character is one UTF-16 unit."""
    return "".join(_ESCAPES.get(c) or (c if c.isascii() and c.isalnum() else f"_0{ord(c):04x}") for c in text)


def read_class(content: bytes) -> JavaClass:
    """Parse a class file. Raise `DamagedClass` if it is not a complete class file."""
    try:
        return _ClassReader(content).read()
    except (struct.error, KeyError, UnicodeDecodeError):
        raise DamagedClass("it is damaged, or from a newer Java than this audit knows") from None


class _ClassReader:
    """A parser for the parts of a class file that name its methods."""

    def __init__(self, content: bytes) -> None:
        self._stream = io.BytesIO(content)
        self._texts: dict[int, bytes] = {}
        self._classes: dict[int, int] = {}

    def read(self) -> JavaClass:
        if self._take("4s4x")[0] != CLASS_MAGIC:
            raise DamagedClass("it is no class file")
        self._read_constants()
        this, interfaces = self._take("2xH2xH")
        self._take(f"{2 * interfaces}x")
        list(self._members())  # the fields
        methods = list(self._members())
        self._skip_attributes()
        owner = self._text(self._classes[this])
        natives = [
            NativeMethod(owner, self._text(name), self._text(kind)) for flags, name, kind in methods if flags & _NATIVE
        ]
        types = (text[1:-1] for text in self._texts.values() if text.startswith(b"L") and text.endswith(b";"))
        return JavaClass(owner, natives, [name.decode(errors="replace") for name in types])

    def _read_constants(self) -> None:
        indexes = iter(range(1, self._number("H")))
        for index in indexes:
            tag = self._number("B")
            if tag == _TEXT:
                self._texts[index] = self._take(f"{self._number('H')}s")[0]
            elif tag == _CLASS:
                self._classes[index] = self._number("H")
            else:
                self._take(f"{_CONSTANT_SIZES[tag]}x")
                if tag in (_LONG, _DOUBLE):  # these count twice
                    next(indexes, None)

    def _members(self) -> Iterator[tuple[int, ...]]:
        for _ in range(self._number("H")):
            yield self._take("HHH")
            self._skip_attributes()

    def _skip_attributes(self) -> None:
        for _ in range(self._number("H")):
            self._take(f"{self._number('2xI')}x")

    def _text(self, index: int) -> str:
        return self._texts[index].replace(b"\xc0\x80", b"\0").decode("utf-8", "surrogatepass")

    def _number(self, layout: str) -> int:
        return int(self._take(layout)[0])

    def _take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f">{layout}", self._stream.read(struct.calcsize(f">{layout}")))
