"""Finding where CTest asks programs for their cases, and preparing it for programs that run on a device."""

import os
import re
from typing import NamedTuple

from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.defaults import EMULATOR_FILE, quoted
from doit_cross.config.resolved import Build
from doit_cross.system.files import read_or_empty

CLIENT_VARIABLE = "DOIT_CROSS_CLIENT"
"""The command to put before a target program, on a host where the launcher cannot intercept its start."""
WITHOUT_DISCOVERY = "macro(include)\nendmacro()\nmacro(discover_tests)\nendmacro()\n"

# A framework's time limit is meant for this host, and leaves none for reaching a device.
_EXECUTE_PROCESS = r"""
function(execute_process)
  set(hook_args "")
  set(hook_results "")
  set(hook_previous "")
  set(hook_is_target FALSE)
  math(EXPR hook_last "${ARGC} - 1")
  foreach(hook_index RANGE ${hook_last})
    if(hook_previous MATCHES "^COMMAND$" AND DEFINED "doit_cross_program:${ARGV${hook_index}}")
      set(hook_is_target TRUE)
      string(APPEND hook_args " \$ENV{DOIT_CROSS_CLIENT}")
    elseif(hook_previous MATCHES "^TIMEOUT$" AND hook_is_target AND ARGV${hook_index} LESS 600)
      set(ARGV${hook_index} 600)
    elseif(hook_previous MATCHES "^(RESULTS?|OUTPUT|ERROR)_VARIABLE$")
      list(APPEND hook_results "${ARGV${hook_index}}")
    endif()
    string(APPEND hook_args " \"\${ARGV${hook_index}}\"")
    set(hook_previous "${ARGV${hook_index}}")
  endforeach()
  cmake_language(EVAL CODE "_execute_process(${hook_args})")
  foreach(hook_name IN LISTS hook_results)
    set(${hook_name} "${${hook_name}}" PARENT_SCOPE)
  endforeach()
endfunction()
"""


class Discovery(NamedTuple):
    """The files that CTest includes, and the project's programs that it seems to ask for their cases."""

    files: list[str]
    programs: list[str]


def needs_launcher(build: Build) -> bool:
    """Return whether a configured build has no way of its own to run its programs."""
    return not (build.variant.is_host or read_or_empty(build.folder / EMULATOR_FILE))


def discovery_hook(codemodel: CodeModel) -> str:
    """Return code after which CTest gives each of the project's programs time, and the launcher's client if need be."""
    marks = (f"set({quoted(f'doit_cross_program:{path}')} TRUE)\n" for path in _programs(codemodel))
    return "".join(marks) + _EXECUTE_PROCESS


def find_discovery(codemodel: CodeModel) -> Discovery | None:
    """Return what may run a program while CTest lists the tests: TEST_INCLUDE_FILES, and `discover_tests`."""
    files, texts = [], []
    for folder in codemodel.folders:
        text = os.fsdecode(read_or_empty(f"{folder}/CTestTestfile.cmake"))
        files += [os.path.join(folder, name) for name in re.findall(r'(?m)^ *include\("(.*)"\)$', text)]
        texts += re.findall(r"(?ms)^ *discover_tests\(.*?\)$", text)
    if not (files or texts):
        return None
    text = "".join([*texts, *(os.fsdecode(read_or_empty(path)) for path in files)])
    named = (path for path in _programs(codemodel) if path in text)
    return Discovery(files, [path for path in named if re.search(rf"{re.escape(path)}(?![\w.+/-])", text)])


def _programs(codemodel: CodeModel) -> list[str]:
    return [path for target in codemodel.targets.values() if target.type == "EXECUTABLE" for path in target.artifacts]
