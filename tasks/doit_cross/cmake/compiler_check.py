"""Checking that the compilers which CMake chose build for the variant's processor, and with its sysroot."""

import re
from pathlib import Path

from doit_cross.cmake.file_api import read_report
from doit_cross.elf.binary import machine_of
from doit_cross.model.errors import UsageError
from doit_cross.model.variant import ABIS, Variant
from doit_cross.system.files import changed_since

_ALSO_RUNS = {"EM_X86_64": "EM_386", "EM_AARCH64": "EM_ARM"}
_PROCESSORS = {abi.elf_machine: abi.processor for abi in ABIS.values()}


def check_compilers(variant: Variant, folder: Path, began_ns: int) -> None:
    """Raise UsageError if a compiler that CMake has tried in `folder` since `began_ns` builds for another processor."""
    if sysroot := read_report(folder).get("sysroot_without_libc"):
        raise UsageError(
            f"the sysroot {sysroot} lacks the C library's stdio.h or crt1.o, so the compiler would use its own",
            "install libc6-dev on the board and copy it again; a folder of other libraries goes in toolchain.find_root",
        )
    wanted = machine_of("/bin/sh") if variant.is_host else ABIS[variant.abi].elf_machine
    allowed = ("", wanted, _ALSO_RUNS.get(wanted) if variant.is_host else wanted)
    for language in ("C", "CXX"):
        for program in folder.glob(f"CMakeFiles/*/CMakeDetermineCompilerABI_{language}.bin"):
            if wanted and changed_since(program, began_ns) and (found := machine_of(program)) not in allowed:
                raise UsageError(
                    f"{_compiler(program.parent, language)} builds for {_PROCESSORS.get(found, found)}, "
                    f"but {variant.name} needs {_PROCESSORS.get(wanted, wanted)}",
                    _remedy(variant, language),
                )


def _compiler(folder: Path, language: str) -> str:
    text = (folder / f"CMake{language}Compiler.cmake").read_text(errors="replace")
    found = re.match(rf'set\(CMAKE_{language}_COMPILER "(.*)"\)', text)
    return f"the compiler {found[1]}" if found else f"the {language} compiler"


def _remedy(variant: Variant, language: str) -> str:
    if variant.is_host:
        return 'check $CC and $CXX, and put a cross toolchain\'s settings under [when."!host"]'
    return (
        f"set CMAKE_{language}_COMPILER to a cross compiler, in the toolchain file or in [cmake.defines]; "
        "or choose the compiler's own ABI with --arm_abi"
    )
