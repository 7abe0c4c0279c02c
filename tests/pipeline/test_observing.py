"""What configure, rules and [gen_code] commands really use is an input, and what they leave behind is removed."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.cli import Checkout, need
from support.http import Server
from support.sources import git

HEAD = "cmake_minimum_required(VERSION 3.20)\nproject(watched NONE)\n"
BOTH_GENERATORS = pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
READER = """#include <stdio.h>
int main(int count, char** words) { FILE* file = fopen(words[1], "r"); return putchar(fgetc(file)) < 0; }
"""


def project_with(tmp_path, lists, files=None, *, generator="Ninja", head=HEAD, toml=""):
    need("cmake", "ninja", "make", "gcc")
    settings = f'[default]\narm_os = "host"\n[cmake]\ngenerator = "{generator}"\n{toml}'
    return Checkout(tmp_path / "p", {"CMakeLists.txt": head + lists, "doit-cross.toml": settings, **(files or {})})


def rule(command, output="out.txt"):
    return (
        f"add_custom_command(OUTPUT {output} COMMAND {command} VERBATIM)\nadd_custom_target(it ALL DEPENDS {output})\n"
    )


def built(project, name="out.txt", **env):
    """Build, check that a second run is fresh, and return what a file in the build folder holds."""
    project.doit("build", env=env)
    again = project.doit("build", env=env)
    assert not again.ran, again.output
    return Path(os.path.normpath(project.root / "build/host" / name)).read_text().strip()


def saved(project):
    return [path.read_text() for path in project.root.glob(".doit-cross-saved/*.saved")]


def only_these_programs(tmp_path, *names):
    (tmp_path / "bin").mkdir()
    for name in names:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return {"PATH": str(tmp_path / "bin"), "DOIT_CROSS_CACHE": str(tmp_path / "cache")}


@pytest.mark.parametrize(
    "command",
    [
        "env -i /bin/cat ../../in.txt",
        "../../static ../../in.txt",
        "../../sanitized ../../in.txt",
        "qemu-aarch64 ../../foreign ../../in.txt",
        f"{sys.executable} -c \"import subprocess; subprocess.run(['/bin/cat', '../../in.txt'], env={{}})\"",
        "find ../.. -maxdepth 1 -name in.txt -exec cat {} +",
    ],
)
def test_a_rule_is_watched_whatever_kind_of_program_it_runs(tmp_path, command):
    need("strace", "qemu-aarch64", "aarch64-linux-gnu-gcc")
    files = {"in.txt": "1", "reader.c": READER, "run.sh": f"{command} >out.txt 2>&1"}
    project = project_with(tmp_path, rule("sh ../../run.sh"), files)
    compilers = {
        "static": "gcc -static",
        "sanitized": "gcc -fsanitize=address",
        "foreign": "aarch64-linux-gnu-gcc -static",
    }
    for name in (name for name in compilers if name in command):
        subprocess.run([*compilers[name].split(), "reader.c", "-o", name], cwd=project.root, check=True)
    assert built(project) == "1"
    project.edit("in.txt", "1", "2", keep_mtime=True)
    assert built(project) == "2"


@BOTH_GENERATORS
def test_a_rule_depends_on_the_variables_and_programs_that_it_uses(tmp_path, generator):
    files = {
        "run.sh": f'echo "$in_Shell" $(tool) $({sys.executable} ../../ask.py) >out.txt',
        "ask.py": 'import os\nprint(os.environ.get("IN_" + "PYTHON", ""), os.environ.get("GITHUB_SHA", ""))',
        "../one/tool": "#!/bin/sh\necho one",
        "../two/tool": "#!/bin/sh\necho two",
    }
    project = project_with(tmp_path, rule("sh ../../run.sh"), files, generator=generator)
    for tool in tmp_path.glob("*/tool"):
        tool.chmod(0o755)
    env = {"PATH": f"{tmp_path}/one:{os.environ['PATH']}"}
    assert built(project, **env) == "one"
    assert not project.doit("build", env=env | {"GITHUB_RUN_ID": "7", "TERM": "other"}).ran
    for name, value in {"in_Shell": "shell", "IN_PYTHON": "python", "GITHUB_SHA": "sha"}.items():
        env[name] = value
        assert value in built(project, **env)
    assert "two" in built(project, **env | {"PATH": f"{tmp_path}/two:{env['PATH']}"})


@BOTH_GENERATORS
def test_a_compile_depends_on_headers_that_it_looked_for_but_not_on_path(tmp_path, generator):
    source = '#if __has_include("new/extra.h")\n#error extra\n#endif\nint main(void) { return 0; }\n'
    head = HEAD.replace("NONE", "C")
    project = project_with(tmp_path, "add_executable(x x.c)", {"x.c": source}, generator=generator, head=head)
    project.doit("build")
    longer = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "UNREAD": "1"}
    assert project.doit("build", env=longer).statuses["ninja:host"] == "fresh"
    project.write({"new/extra.h": ""})
    assert "#error extra" in project.doit("build", code=1).output


def test_a_rule_that_connects_depends_on_all_but_the_network_settings(tmp_path):
    with Server() as server:
        script = f"""file(DOWNLOAD {server.offer("licence", b"granted")} licence)
file(READ {tmp_path}/sdk/table TABLE)
file(WRITE out.txt "${{TABLE}} $ENV{{MODE}}")"""
        files = {"make.cmake": script, "../sdk/table": "1"}
        project = project_with(tmp_path, rule("${CMAKE_COMMAND} -P ../../make.cmake"), files)
        assert built(project) == "1"
        project.write({"../sdk/table": "2"})
        assert built(project) == "2"
        assert built(project, MODE="fast") == "2 fast"
        assert not project.doit("build", env={"MODE": "fast", "no_proxy": "127.0.0.1"}).ran


def test_a_configure_depends_on_sizes_and_on_where_links_lead(tmp_path):
    lists = """file(SIZE ${CMAKE_SOURCE_DIR}/blob SIZE)
get_filename_component(SDK current REALPATH)
get_filename_component(SDK ${SDK} NAME)
file(WRITE ${CMAKE_BINARY_DIR}/out.txt "${SIZE} ${SDK}")"""
    project = project_with(tmp_path, lists, {"blob": "1", "v1/x": "", "v2/x": ""})
    (project.root / "current").symlink_to("v1")
    assert built(project) == "1 v1"
    project.write({"blob": "22"})
    assert built(project) == "2 v1"
    (project.root / "current").unlink()
    (project.root / "current").symlink_to("v2")
    assert built(project) == "2 v2"


def test_git_describe_reconfigures_when_the_tree_turns_dirty_but_not_for_each_edit(tmp_path):
    lists = "execute_process(COMMAND git describe --always --dirty OUTPUT_FILE ${CMAKE_BINARY_DIR}/out.txt\n"
    project = project_with(tmp_path, lists + "WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})", {"x.c": "1"})
    os.utime(project.root / "x.c", (1, 1))
    for words in (["init"], ["add", "."], ["commit", "-m", "one"]):
        git(project.root, *words)
    assert "dirty" not in built(project)
    project.write({"x.c": "22"})
    assert "dirty" in built(project)
    project.write({"x.c": "333"})
    assert not project.doit("build").ran


@BOTH_GENERATORS
def test_a_configure_does_not_see_what_an_earlier_build_made(tmp_path, generator):
    lists = rule("${CMAKE_COMMAND} -E touch made.cmake", "made.cmake")
    lists += "include(${CMAKE_BINARY_DIR}/made.cmake OPTIONAL RESULT_VARIABLE FOUND)\n"
    project = project_with(
        tmp_path, lists + 'file(WRITE ${CMAKE_BINARY_DIR}/out.txt "1 ${FOUND}")', generator=generator
    )
    assert built(project) == "1 NOTFOUND"
    project.edit("CMakeLists.txt", '"1 ', '"2 ')
    assert built(project) == "2 NOTFOUND"


@BOTH_GENERATORS
def test_what_a_generator_no_longer_writes_is_removed(tmp_path, generator):
    lists = "add_executable(tool tool.c)\n" + rule("tool DEPENDS tool")
    source = '#include <stdio.h>\nint main(void) { return !fopen("out.txt", "w") || !fopen("one", "w"); }'
    project = project_with(tmp_path, lists, {"tool.c": source}, generator=generator, head=HEAD.replace("NONE", "C"))
    built(project, "one")
    project.edit("tool.c", "one", "two")
    built(project, "two")
    assert not (project.root / "build/host/one").exists()


@BOTH_GENERATORS
def test_a_rule_that_fails_after_writing_its_output_keeps_failing(tmp_path, generator):
    files = {"run.sh": "echo >out.txt; exit 0"}
    project = project_with(tmp_path, rule("sh ../../run.sh"), files, generator=generator)
    built(project)
    project.edit("run.sh", "exit 0", "exit 1", keep_mtime=True)
    project.doit("build", code=1)
    project.doit("build", code=1)


@BOTH_GENERATORS
def test_an_output_among_the_sources_is_made_again_but_never_removed(tmp_path, generator):
    lists = rule("cp ${CMAKE_SOURCE_DIR}/in.txt ${CMAKE_SOURCE_DIR}/made.txt", "${CMAKE_SOURCE_DIR}/made.txt")
    project = project_with(tmp_path, lists, {"in.txt": "1"}, generator=generator)
    assert built(project, "../../made.txt") == "1"
    project.edit("in.txt", "1", "2", keep_mtime=True)
    assert built(project, "../../made.txt") == "2"
    project.write({"made.txt": "by hand"})
    assert "left made.txt: it was changed after it was generated" in project.doit("build").output
    project.write({"in.txt": "3"})
    assert "made.txt was edited after it was generated" in project.doit("build", code=2).output
    project.doit("clean", with_summary=False)
    assert (project.root / "made.txt").read_text() == "by hand"


def test_a_users_files_in_the_build_folder_survive(tmp_path):
    project = project_with(tmp_path, rule("cp ../../in.txt out.txt"), {"in.txt": "1"})
    built(project)
    project.write({"build/host/out.txt": "edited", "build/host/notes.txt": "notes"})
    assert "moved build/host/out.txt out of the way" in project.doit("build").output
    assert (built(project), saved(project)) == ("1", ["edited"])
    assert "left build/host/notes.txt" in project.doit("clean", with_summary=False).output
    assert (project.root / "build/host/notes.txt").exists()
    built(project, CFLAGS="-O1")
    assert sorted(saved(project)) == ["edited", "notes"]


@pytest.mark.parametrize("folder", ["build/host", "."])
def test_a_download_outlasts_a_configure_until_its_patch_changes(tmp_path, folder):
    lists = """include(FetchContent)
FetchContent_Declare(part URL $ENV{PART} PATCH_COMMAND cp ${CMAKE_SOURCE_DIR}/patch.txt patched.txt)
FetchContent_MakeAvailable(part)
configure_file(${part_SOURCE_DIR}/patched.txt out.txt)
file(DOWNLOAD $ENV{PART} ${CMAKE_BINARY_DIR}/data/part.tar EXPECTED_HASH MD5=$ENV{MD5})
file(WRITE ${CMAKE_BINARY_DIR}/data/first.txt "")"""
    files = {"patch.txt": "1", "data/mine.txt": "", "../part/readme": ""}
    project = project_with(tmp_path, lists, files, toml=f'build_dir = "{folder}"')
    out = project.root / folder / "out.txt"
    archive = Path(shutil.make_archive(tmp_path / "part", "tar", tmp_path, "part"))
    with Server() as server:
        project.env["PART"] = server.offer("part.tar", archive.read_bytes())
        project.env["MD5"] = hashlib.md5(archive.read_bytes()).hexdigest()
        assert built(project, out) == "1"
        with (project.root / folder / "_deps/part-subbuild/.ninja_log").open("a") as log:
            log.write("0\t0\t0\tas CMake leaves it when run by hand\t0\n")
        project.edit("CMakeLists.txt", "first", "second")
        assert (built(project, out), len(server.requests)) == ("1", 2)
        assert (project.root / "data/mine.txt").exists()
        assert not (project.root / "data/first.txt").exists()  # the folder around a download is not one itself
        project.write({"patch.txt": "2", f"{folder}/_deps/part-src/readme": "my edit"})
        assert built(project, out) == "2"
        assert saved(project) == ["my edit"]


def test_a_link_into_proc_counts_only_by_where_it_leads(tmp_path):
    lists = "set(top ${CMAKE_SOURCE_DIR})\n"
    lists += "execute_process(COMMAND cat random/uuid id OUTPUT_FILE build/host/out.txt WORKING_DIRECTORY ${top})"
    project = project_with(tmp_path, lists, {"kernel/uuid": "plain"})
    (project.root / "id").symlink_to("/proc/self/stat")
    (project.root / "random").symlink_to("/proc/sys/kernel/random")
    assert "(cat)" in built(project)
    (project.root / "id").unlink()
    project.write({"id": "a file"})
    assert built(project).endswith("a file")
    (project.root / "random").unlink()
    (project.root / "random").symlink_to("kernel")
    assert built(project) == "plaina file"


@BOTH_GENERATORS
def test_without_a_host_compiler_no_command_is_cached_and_doctor_says_why(tmp_path, generator):
    lists = rule("sh ../../run.sh") + "execute_process(COMMAND cp ${CMAKE_SOURCE_DIR}/in.txt ${CMAKE_BINARY_DIR}/copy)"
    toml = '[gen_code.x]\ncommand = ["sh", "-c", "cp in.txt made.txt"]\noutputs = "made.txt"'
    files = {"in.txt": "1", "run.sh": "cat ../../in.txt ../../made.txt copy >out.txt; : >side$(cat copy)"}
    project = project_with(tmp_path, lists, files, generator=generator, toml=toml)
    project.env = only_these_programs(tmp_path, "cmake", "ninja", "make", "sh", "cp", "cat", "uname")
    project.doit("build")
    project.edit("in.txt", "1", "2", keep_mtime=True)
    reasons = [step["reason"] for step in project.doit("build").steps.values()]
    assert ["not cached: there is no C compiler for this host" in each for each in reasons] == [True, False, True]
    assert (project.root / "build/host/out.txt").read_text() == "222"
    assert [path.name for path in project.root.glob("build/host/side*")] == ["side2"]
    assert "no C compiler for this host, so nothing can watch" in project.doit("doctor", code=None).output


def test_without_strace_a_static_program_is_not_cached(tmp_path):
    toml = '[gen_code.x]\ncommand = ["sh", "-c", "./static in.txt >made.txt"]\noutputs = "made.txt"'
    project = project_with(tmp_path, "", {"in.txt": "1", "reader.c": READER}, toml=toml)
    subprocess.run(["gcc", "-static", "reader.c", "-o", "static"], cwd=project.root, check=True)
    project.env = only_these_programs(tmp_path, "sh", "gcc", "as", "ld")
    project.doit("gen_code")
    assert "strace is not at hand" in project.doit("gen_code").steps["gen_code:x"]["reason"]
    assert (project.root / "made.txt").read_text() == "1"


def test_a_gen_code_folder_loses_stale_files_and_keeps_the_users(tmp_path):
    toml = '[gen_code.x]\ncommand = ["sh", "-c", "mkdir -p gen; cp in/* gen; ls in >>gen/log"]\noutputs = "gen"'
    project = project_with(tmp_path, "", {"in/a": "", "gen/mine": "mine"}, toml=toml)
    project.doit("gen_code")
    project.write({"gen/log": "a\nby hand\n"})
    (project.root / "in/a").rename(project.root / "in/b")
    project.doit("gen_code")
    assert sorted(os.listdir(project.root / "gen")) == ["b", "log", "mine"]
    assert "by hand" in (project.root / "gen/log").read_text()
    assert not project.doit("gen_code").ran
    project.doit("clean", with_summary=False)
    assert sorted(os.listdir(project.root / "gen")) == ["log", "mine"]


@pytest.mark.parametrize("folder", ["Testing", ".cmake"])
def test_a_folder_of_the_users_that_is_named_like_cmakes_is_kept_and_watched(tmp_path, folder):
    lists = f'include({folder}/value.cmake)\nfile(WRITE out.txt "${{VALUE}}")'
    project = project_with(tmp_path, lists, {f"{folder}/value.cmake": "set(VALUE 1)"}, toml='build_dir = "."')
    assert built(project, "../../out.txt") == "1"
    project.edit(f"{folder}/value.cmake", "1", "2")
    assert built(project, "../../out.txt") == "2"
    project.doit("clean", "cmake:host", with_summary=False)
    assert not (project.root / "CMakeCache.txt").exists()
    assert os.listdir(project.root / folder) == ["value.cmake"]


def test_a_glob_sees_a_new_folder_called_testing(tmp_path):
    lists = 'file(GLOB_RECURSE ALL RELATIVE ${CMAKE_SOURCE_DIR} *.case)\nfile(WRITE build/host/out.txt "${ALL}")'
    project = project_with(tmp_path, lists)
    assert built(project) == ""
    project.write({"Testing/new.case": ""})
    assert built(project) == "Testing/new.case"


def test_a_rule_that_lists_the_temporary_folder_stays_fresh(tmp_path):
    (tmp_path / "tmp").mkdir()
    project = project_with(tmp_path, rule("sh ../../run.sh"), {"run.sh": 'ls "$TMPDIR" >out.txt'})
    project.env["TMPDIR"] = str(tmp_path / "tmp")
    project.doit("build")
    (tmp_path / "tmp/another-programs").touch()
    assert not project.doit("build").ran


@pytest.mark.parametrize(
    ("where", "generator"), [("PREFIX ${CMAKE_SOURCE_DIR}/third", "Ninja"), ("BUILD_IN_SOURCE 1", "Unix Makefiles")]
)
def test_an_external_project_that_builds_among_the_sources_settles(tmp_path, where, generator):
    lists = f"""include(ExternalProject)
ExternalProject_Add(part SOURCE_DIR ${{CMAKE_SOURCE_DIR}}/part {where}
  INSTALL_COMMAND cp out.txt ${{CMAKE_BINARY_DIR}})"""
    part = HEAD + rule("cp ${CMAKE_SOURCE_DIR}/in.txt out.txt DEPENDS in.txt")
    project = project_with(tmp_path, lists, {"part/CMakeLists.txt": part, "part/in.txt": "1"}, generator=generator)
    assert built(project) == "1"
    project.write({"part/in.txt": "2"})
    assert built(project) == "2"


def test_a_source_that_configure_renames_is_renamed_again_when_it_comes_back(tmp_path):
    lists = """if(EXISTS ${CMAKE_SOURCE_DIR}/conf.h)
  file(RENAME conf.h conf.h.included)
endif()
file(WRITE build/host/out.txt 1)"""
    project = project_with(tmp_path, lists, {"conf.h": "checked in"})
    built(project)
    project.write({"conf.h": "checked out again"})
    built(project)
    assert not (project.root / "conf.h").exists()
    assert (project.root / "conf.h.included").read_text() == "checked out again"


def test_a_target_that_always_touches_a_file_has_its_readers_run(tmp_path):
    lists = rule('sh -c "date +%s%N >out.txt"').replace("VERBATIM", "DEPENDS ${CMAKE_SOURCE_DIR}/stamp VERBATIM")
    lists += (
        "add_custom_target(force ${CMAKE_COMMAND} -E touch_nocreate ${CMAKE_SOURCE_DIR}/stamp)\n"
        "add_dependencies(it force)\n"
    )
    project, seen = project_with(tmp_path, lists, {"stamp": ""}, generator="Unix Makefiles"), set()
    for _ in range(4):
        project.doit("build")
        seen.add((project.root / "build/host/out.txt").read_text())
    assert len(seen) == 4


def test_a_target_that_always_touches_the_lists_has_make_configure_again(tmp_path):
    lists = """
        execute_process(COMMAND date +%s%N OUTPUT_FILE ${CMAKE_BINARY_DIR}/out.txt)
        add_custom_target(again ALL ${CMAKE_COMMAND} -E touch_nocreate ${CMAKE_CURRENT_LIST_FILE})
    """
    project, seen = project_with(tmp_path, lists, generator="Unix Makefiles"), set()
    for _ in range(3):
        project.doit("build")
        seen.add((project.root / "build/host/out.txt").read_text())
    assert len(seen) == 3


def test_make_runs_the_targets_that_always_run_alone_until_one_has_news(tmp_path):
    """The file in /dev/shm stands for the clock: no command is ever stale for it."""
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm") as clock:
        lists = rule("cp day out.txt").replace("VERBATIM", "DEPENDS ${CMAKE_BINARY_DIR}/day VERBATIM") + (
            f'add_custom_target(today sh -c "cmp -s {clock.name} day || cp {clock.name} day" BYPRODUCTS day VERBATIM)\n'
            f'add_custom_target(check ALL sh -c "! grep -q bad {clock.name}" VERBATIM)\n'
            "add_dependencies(it today)\nadd_dependencies(check it)\n"
        )
        project = project_with(tmp_path, lists, generator="Unix Makefiles")
        Path(clock.name).write_text("monday")
        assert built(project) == "monday"
        run = project.doit("build")
        assert [argv[-2:] for argv in run.steps["ninja:host"]["commands"]] == [["today/fast", "check/fast"]]
        Path(clock.name).write_text("tuesday")
        assert project.doit("build").ran == {"ninja:host"}
        assert (project.root / "build/host/out.txt").read_text() == "tuesday"
        Path(clock.name).write_text("bad")
        project.doit("build", code=1)


def test_news_from_a_target_that_always_runs_reaches_what_was_not_built_with_it(tmp_path):
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm") as clock:
        lists = rule("cp day out.txt").replace("VERBATIM", "DEPENDS ${CMAKE_BINARY_DIR}/day VERBATIM") + (
            f'add_custom_target(today sh -c "cmp -s {clock.name} day || cp {clock.name} day" BYPRODUCTS day VERBATIM)\n'
            "add_dependencies(it today)\n"
        )
        project = project_with(tmp_path, lists, generator="Unix Makefiles")
        Path(clock.name).write_text("monday")
        assert built(project) == "monday"
        Path(clock.name).write_text("tuesday")
        project.doit("build_single", "--test_name=today")
        assert built(project) == "tuesday"


def test_a_file_from_a_target_that_always_runs_is_found_by_a_checked_glob(tmp_path):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as outside:
        lists = (
            "file(GLOB found CONFIGURE_DEPENDS ${CMAKE_BINARY_DIR}/*.bad)\n"
            'if(found)\nmessage(FATAL_ERROR "a bad file")\nendif()\n'
            f'add_custom_target(it ALL sh -c "test ! -s {outside.name} || touch new.bad" VERBATIM)\n'
        )
        project = project_with(tmp_path, lists, generator="Unix Makefiles")
        project.doit("build")
        project.doit("build")
        Path(outside.name).write_text("now")
        project.doit("build", code=None)  # as with plain Make, the glob is checked before the target runs
        assert "a bad file" in project.doit("build", code=1).output


def test_a_target_that_is_run_alone_may_still_fail(tmp_path):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as outside:
        project = project_with(
            tmp_path, f"add_custom_target(it ALL test ! -s {outside.name})", generator="Unix Makefiles"
        )
        project.doit("build")
        assert not project.doit("build").ran
        Path(outside.name).write_text("now")
        project.doit("build", code=1)


@BOTH_GENERATORS
def test_a_target_that_always_runs_is_work_only_if_it_changes_a_file(tmp_path, generator):
    lists = "add_custom_target(it ALL COMMAND sh ../../run.sh)"
    project = project_with(tmp_path, lists, {"run.sh": "echo same >out.txt"}, generator=generator)
    assert built(project) == "same"
    assert "Nothing would rerun" in project.doit("why", "build", with_summary=False).output
    project.write({"run.sh": "date +%s%N >out.txt"})
    assert project.doit("build").ran == project.doit("build").ran == {"ninja:host"}
    assert "it always runs" in project.doit("why", "build", with_summary=False).output
