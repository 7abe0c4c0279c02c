"""Target programs that scripts and other programs start, and host files that a program finds by itself."""

import shutil
import sys
import textwrap

import pytest

from support.cli import Checkout, need
from support.probes import PROJECTS

HEAD = """\
cmake_minimum_required(VERSION 3.22)
project(tools C)
enable_testing()
add_library(base SHARED base.c)
add_library(module MODULE module.c)
target_link_libraries(module base)
set_target_properties(module PROPERTIES LIBRARY_OUTPUT_DIRECTORY modules)
set_target_properties(base PROPERTIES LIBRARY_OUTPUT_DIRECTORY deep)
foreach(name tool helper static_tool)
  add_executable(${name} tool.c)
endforeach()
set_target_properties(tool PROPERTIES BUILD_RPATH ${CMAKE_BINARY_DIR}/modules)
target_link_options(static_tool PRIVATE -static)
function(prints name text)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES PASS_REGULAR_EXPRESSION "^${text}")
endfunction()
file(GLOB scripts *.sh)
foreach(script IN LISTS scripts)
  get_filename_component(name ${script} NAME_WE)
  add_test(NAME ${name} COMMAND sh -eux ${script} ${CMAKE_SOURCE_DIR})
endforeach()
"""
PROGRAMS = """
prints(sibling 41 tool exec ./helper load modules/libmodule.so)
prints(sibling_by_shell ${WHERE} tool system "./helper where")
prints(sibling_on_path ${WHERE} tool spawn helper where)
set_tests_properties(sibling_on_path PROPERTIES ENVIRONMENT_MODIFICATION PATH=path_list_prepend:.)
prints(itself "\\\\[a b\\\\]" tool self args "a b")
prints(by_name 41 tool load libmodule.so)
prints(by_glob 41 tool load_matches "modules/lib*.so")
prints(by_listing 41 tool load_folder modules)
prints(compiled_in first tool beside_source data/one.txt)
if(WHERE STREQUAL phone)
  prints(beside_build first tool cat ../data/one.txt)
endif()
prints(case_name "\\\\[saves to /tmp/out.txt\\\\]" tool args "saves to /tmp/out.txt")
add_test(NAME temporary COMMAND tool temporary)
configure_file(run.cmake run.cmake)
prints(by_cmake ${WHERE} ${CMAKE_COMMAND} -P run.cmake)
prints(by_python ${WHERE} ${PYTHON} -I -c "import subprocess\\nsubprocess.run(['./tool', 'where'], env={}, check=True)")
"""
SCRIPTS = {
    "streams": """
        test "$(./tool args 'a b' '' "$1/data")" = "[a b][][$1/data]"
        test "$(GREETING=hello ./tool env GREETING)" = hello
        test "$(./tool name)" = ./tool
        test "$(cd deep && ../tool cwd)" = "$(pwd -P)/deep"
        test "$(./tool err warning 2>&1 >/dev/null)" = warning
        test "$(seq 30000 | ./tool cat | ./tool cat | cksum)" = "$(seq 30000 | cksum)"
        test "$(./tool cat <"$1/data/one.txt")" = first
    """,
    "unread_input": """
        test "$(seq 3 | while read -r line; do ./tool args "$line"; done)" = "[1][2][3]"
        seq 2 >lines
        test "$(while read -r line; do ./tool args "$line"; done <lines)" = "[1][2]"
    """,
    "input_file": """
        seq 3 >numbers
        test "$({ read -r line; ./tool one_line; cat; } <numbers | tr -d '\\n')" = "[2]3"
    """,
    "statuses": """
        ./tool exit 42 || test $? = 42
        if ./tool exit 1; then exit 1; fi
        ./tool raise 11 || test $? = 139
    """,
    "files": """
        folder=$(mktemp -d)
        trap 'rm -r "$folder"' EXIT
        for text in old new; do
          echo $text >"$folder/in"
          ./tool copy "$folder/in" "$folder/out"
          test "$(cat "$folder/out")" = $text
        done
        ./tool mkdir made
        ./tool copy "$folder/out" made/copy
        ./tool remove "$folder/out"
        test ! -e "$folder/out"
        rm -r made
        if ./tool cat made/copy; then exit 1; fi
    """,
    "static_program": """
        ./static_tool copy "$1/data/one.txt" static.txt
        test "$(cat static.txt)" = first
    """,
    "server": """
        ./tool serve ready >said &
        until [ -e ready ]; do sleep 0.05; done
        kill $!
        wait $! || test $? = 7
        test "$(cat said)" = goodbye
    """,
    "reads_data": 'test "$(./tool beside_source data/two.txt)" = second',
    "only_host": "test -x tool",
}


def tools(root, tests="", scripts=None, config=""):
    need("cmake", "ninja", "aarch64-linux-gnu-gcc", "qemu-aarch64", "strace")
    files = {
        "CMakeLists.txt": HEAD + textwrap.dedent(tests),
        "doit-cross.toml": f'[cmake.defines]\nPYTHON = "{sys.executable}"\n{config}',
        "base.c": "int base(void) { return 40; }",
        "module.c": "int base(void); int value(void) { return base() + 1; }",
        "run.cmake": "execute_process(COMMAND @CMAKE_CROSSCOMPILING_EMULATOR@ ./tool where)",
        "data/one.txt": "first",
        "data/two.txt": "second",
    }
    checkout = Checkout(root, files | {f"{name}.sh": text for name, text in (scripts or {}).items()})
    shutil.copy(PROJECTS / "tool.c", root)
    return checkout


@pytest.fixture(params=["qemu", "phone"])
def device(request):
    return "qemu" if request.param == "qemu" else request.getfixturevalue("phone").spec


def test_programs_run_on_the_device_and_passes_are_kept_by_what_they_read(tmp_path, device):
    project = tools(tmp_path / "project", PROGRAMS, SCRIPTS)
    flags = (f"--device={device}", f"--define=WHERE={'host' if device == 'qemu' else 'phone'}")
    first = project.doit("test_arm", *flags)
    assert set(first.verdicts.values()) == {"passed"}
    assert {name for name, test in first.tests.items() if test["device"] != device} == {"only_host"}
    assert first.tests["only_host"]["device"] == "local"
    assert "1 test started no target program" in first.output
    assert project.doit("test_arm", *flags).tests_run == set()

    project.write({"data/two.txt": "changed", "unrelated.txt": ""})
    edited = project.doit("test_arm", *flags, code=1)
    assert {name for name, status in edited.verdicts.items() if status != "passed"} == {"reads_data"}
    assert edited.tests_run <= {"reads_data", "beside_build"}

    project.write({"data/two.txt": "second", "data/one.txt": "other", "base.c": "int base(void) { return 0; }"})
    failed = {name for name, status in project.doit("test_arm", *flags, code=1).verdicts.items() if status != "passed"}
    assert failed == {
        *("sibling", "by_name", "by_glob", "by_listing"),
        *("compiled_in", "streams", "static_program"),
        *([] if device == "qemu" else ["beside_build"]),
    }


def test_a_project_without_c_has_its_paths_mapped_too(tmp_path, phone):
    lists = "cmake_minimum_required(VERSION 3.22)\nproject(only CXX)\nenable_testing()\nadd_executable(main main.cc)"
    source = '#include <cstdio>\nint main() { return !fopen(__FILE__, "r"); }'
    files = {"CMakeLists.txt": f"{lists}\nadd_test(main main)", "main.cc": source}
    assert Checkout(tmp_path / "project", files).doit("test_arm", f"--device={phone.spec}").verdicts == {
        "main": "passed"
    }


def test_a_script_whose_program_cannot_reach_the_device_is_not_run(tmp_path, adb_server):
    scripts = {"ignores_failure": "./tool exit 0 || true", "only_host": "true"}
    project = tools(tmp_path / "project", scripts=scripts)
    assert set(project.doit("test_arm").verdicts.values()) == {"passed"}
    absent = project.doit("test_arm", "--device=adb", code=2)
    assert absent.verdicts == {"ignores_failure": "not_run", "only_host": "passed"}
    assert absent.tests["only_host"]["cached"]


def test_a_program_that_gets_past_the_hook_is_no_pass(tmp_path, phone):
    scripts = {"escapes": "./static_host_runner qemu-aarch64 ./static_tool exit 0"}
    project = tools(tmp_path / "project", scripts=scripts)
    project.write({"runner.c": "#include <unistd.h>\nint main(int n, char **v) { return execvp(v[1], v + 1); }"})
    project.edit("escapes.sh", "./static_host_runner", 'cc -static "$1/runner.c" -o runner && ./runner')
    run = project.doit("test_arm", f"--device={phone.spec}", code=2)
    assert run.verdicts == {"escapes": "not_run"}
    assert "qemu-aarch64" in run.tests["escapes"]["message"]


def test_a_static_program_that_holds_a_path_is_not_run(tmp_path, phone):
    tests = """
        target_compile_definitions(static_tool PRIVATE DATA="${CMAKE_SOURCE_DIR}/data/one.txt")
        target_sources(static_tool PRIVATE names_data.c)
        add_test(NAME static_program COMMAND static_tool beside_source data/one.txt)
        add_test(NAME plain_failure COMMAND tool beside_source data/none.txt)
    """
    project = tools(tmp_path / "project", tests)
    project.write({"names_data.c": "const char *data = DATA;"})
    run = project.doit("test_arm", f"--device={phone.spec}", code=2)
    assert run.verdicts == {"static_program": "not_run", "plain_failure": "failed"}
    assert f"{project.root}/data/one.txt" in run.tests["static_program"]["message"]
    assert not run.tests["plain_failure"].get("hint")
    project.write({"data/none.txt": "now there", "doit-cross.local.toml": 'devices.withhold = ["data/one.txt"]'})
    run = project.doit("test_arm", f"--device={phone.spec}", code=1)
    assert run.verdicts == {"static_program": "failed", "plain_failure": "passed"}
    assert "link it dynamically" in run.tests["static_program"]["hint"]


def test_a_users_file_that_a_program_changes_on_the_device_is_kept(tmp_path, phone):
    script = """
        ./tool copy "$1/data/one.txt" "$1/notes.txt"
        test "$(cat "$1/notes.txt")" = first
        ./tool remove "$1/draft.txt"
        test ! -e "$1/draft.txt"
    """
    project = tools(tmp_path / "project", scripts={"careless": script})
    project.write({"notes.txt": "my notes", "draft.txt": "my draft"})
    project.doit("test_arm", f"--device={phone.spec}")
    assert {path.read_text() for path in project.root.glob(".doit-cross-saved/*.saved")} == {"my notes", "my draft"}


def test_a_users_files_are_safe_behind_links(tmp_path, phone):
    script = """
        mkdir scratch
        ln -s "$1/models" scratch/models
        ./tool cat scratch/models/net
        ./tool remove_both scratch/models/old scratch/models
        test ! -L scratch/models
        ln -s "$1/notes.txt" soft
        ln "$1/draft.txt" hard
        ./tool copy "$1/data/one.txt" soft
        ./tool copy "$1/data/one.txt" hard
    """
    project = tools(tmp_path / "project", scripts={"links": script})
    project.write(
        {"models/net": "my model", "models/old": "my old model", "notes.txt": "my notes", "draft.txt": "my draft"}
    )
    project.doit("test_arm", f"--device={phone.spec}")
    assert (project.root / "models/net").read_text() == "my model"
    saved = {path.read_text() for path in project.root.glob(".doit-cross-saved/*.saved")}
    assert saved == {"my notes", "my draft", "my old model"}


def test_a_time_limit_ends_a_scripts_program_on_the_device(tmp_path, phone):
    project = tools(
        tmp_path / "project", "set_tests_properties(hangs PROPERTIES TIMEOUT 2)", {"hangs": "./tool serve up"}
    )
    assert project.doit("test_arm", f"--device={phone.spec}", code=1).verdicts == {"hangs": "timeout"}
    assert not phone.running("serve\0up")


def test_evidence_holds_for_output_that_a_script_hides(tmp_path, device):
    scripts = {
        "test_on_gpu": "./tool args 'ran on GPU' >/dev/null",
        "test_falls_back": "./tool args 'ran on GPU' && ./tool err 'using the CPU' 2>/dev/null",
        "test_says_nothing": "./tool exit 0",
    }
    project = tools(tmp_path / "project", scripts=scripts)
    project.write(
        {
            "plugin/gpu-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: gpu\nVersion: 1\n",
            "plugin/gpu-1.dist-info/entry_points.txt": "[doit_cross.plugins]\ngpu = gpu:Gpu\n",
            "plugin/gpu.py": """
                from dataclasses import dataclass
                from doit_cross.api import Additions, Evidence, Plugin

                @dataclass(frozen=True)
                class Gpu(Plugin):
                    def plan(self, variant, probed):
                        return Additions(evidence=(Evidence(backend="GPU", pattern="ran on GPU", fallback="the CPU"),))
            """,
        }
    )
    env = {"PYTHONPATH": str(project.root / "plugin")}
    run = project.doit("test_arm", "--with=gpu", f"--device={device}", env=env, code=1)
    assert run.verdicts == {"test_on_gpu": "passed", "test_falls_back": "failed", "test_says_nothing": "failed"}


def test_qemu_keeps_a_tests_own_options_and_runs_address_sanitizer(tmp_path):
    tests = """
        add_executable(width width.c)
        target_compile_options(width PRIVATE -march=armv8-a+sve)
        foreach(bits 128 256)
          prints(width_${bits} ${bits} qemu-aarch64 -cpu max,sve${bits}=on $<TARGET_FILE:width>)
        endforeach()
        prints(width_by_variable 128 env QEMU_CPU=max,sve128=on qemu-aarch64 $<TARGET_FILE:width>)
        add_executable(cipher cipher.c)
        prints(fast_cipher 0 qemu-aarch64 $<TARGET_FILE:cipher>)
        add_executable(checked tool.c)
        target_compile_options(checked PRIVATE -fsanitize=address)
        target_link_options(checked PRIVATE -fsanitize=address)
        add_test(NAME "checked, with a comma" COMMAND checked exit 0)
    """
    scripts = {"own_options": 'test "$(qemu-aarch64 -cpu max,sve128=on ./width)" = 128'}
    project = tools(tmp_path / "project", tests, scripts)
    project.write(
        {"width.c": '#include <arm_sve.h>\n#include <stdio.h>\nint main() { printf("%d", 8 * (int)svcntb()); }'}
    )
    # These bits are set if the CPU authenticates pointers with the architecture's own, slow cipher.
    bits = 'long id; asm("mrs %0, ID_AA64ISAR1_EL1" : "=r"(id)); printf("%ld", id >> 4 & 15);'
    project.write({"cipher.c": f"#include <stdio.h>\nint main() {{ {bits} }}"})
    assert len(project.doit("test_arm").tests) == 6
    chosen = project.doit("test_arm", "--test_name=checked, with a comma,width_128")
    assert chosen.tests.keys() == {"checked, with a comma", "width_128"}
