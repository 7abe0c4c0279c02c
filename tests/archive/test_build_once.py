"""One machine packs the tests, and another runs them, at another path and with no build tool."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from support.cli import Checkout, need
from support.devices import adb_server, phone, start_phone  # noqa: F401

SECRET = "s3cr3t-of-the-builder"
MANIFEST = "doit-cross-tests.json"
PROJECT = {
    ".gitignore": "build/\n__pycache__/\ngenerated/\n*.gen\n",
    "cases/tracked": "",
    "cases/downloaded.gen": "",
    "doit-cross.toml": """
        [cmake.defines]
        UPLOAD_TOKEN = "{env:UPLOAD_TOKEN}"
        VENDOR = "{env:VENDOR}"
        MAKER = "{which:cmake}"
        [results]
        remote = "{env:DOIT_CROSS_RESULTS}"
        write = true
        [gen_code.table]
        command = ["sh", "-c", "mkdir -p generated && echo 42 > generated/table.txt"]
        outputs = ["generated/table.txt"]
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(once C)
        enable_testing()
        add_library(inner STATIC module.c)
        add_library(module MODULE module.c)
        add_executable(reader reader.c)
        target_compile_definitions(reader PRIVATE TOP="${CMAKE_SOURCE_DIR}" MODULE="$<TARGET_FILE:module>"
                                   OUT="${CMAKE_BINARY_DIR}")
        target_link_libraries(reader ${VENDOR}/libvendor.so)
        add_dependencies(reader module)
        add_executable(alone EXCLUDE_FROM_ALL alone.c)
        target_compile_definitions(alone PRIVATE TOP="${CMAKE_SOURCE_DIR}")
        target_link_options(alone PRIVATE -static)
        configure_file(script.sh.in script.sh @ONLY)
        configure_file(data.txt one.txt COPYONLY)
        configure_file(data.txt two.txt COPYONLY)
        add_test(NAME reads COMMAND reader ${CMAKE_BINARY_DIR}/one.txt)
        add_executable(plain plain.c)
        target_compile_definitions(plain PRIVATE TOP="${CMAKE_SOURCE_DIR}")
        add_test(NAME reads_once COMMAND plain)
        add_test(NAME overflows COMMAND reader ${CMAKE_BINARY_DIR}/two.txt overflow)
        add_test(NAME script COMMAND sh ${CMAKE_BINARY_DIR}/script.sh)
        file(WRITE ${CMAKE_BINARY_DIR}/run.cmake "file(READ ${CMAKE_SOURCE_DIR}/data.txt text)\\n"
             "execute_process(COMMAND ${CMAKE_BINARY_DIR}/plain COMMAND_ERROR_IS_FATAL ANY)")
        add_test(NAME by_cmake COMMAND ${CMAKE_COMMAND} -P run.cmake)
        add_test(NAME static COMMAND alone)
        add_test(NAME peeks COMMAND sh -c "test ! -e libinner.a || echo found")
        add_test(NAME scans COMMAND sh -c "for each in cases/*; do :; done" WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
    """,
    "data.txt": "42\n",
    "module.c": "int answer(void) { return 42; }\n",
    "alone.c": '#include <stdio.h>\nint main(void) { puts(fopen(TOP "/data.txt", "r") ? "read" : "skipped"); }\n',
    "plain.c": '#include <stdio.h>\nint main(void) { return !fopen(TOP "/data.txt", "r"); }\n',
    "reader.c": """
        #include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int vendor(void);
        static int holds(const char *path, int wanted) {
            FILE *file = fopen(path, "r");
            int number = 0;
            return file && fscanf(file, "%d", &number) == 1 && number == wanted;
        }
        int main(int argc, char **argv) {
            char name[] = OUT "/scratchXXXXXX";
            void *module = dlopen(MODULE, RTLD_NOW);
            if (!module || mkstemp(name) < 0 || unlink(name)) return 2;
            int answer = ((int (*)(void))dlsym(module, "answer"))();
            if (argc > 2) printf("%d\\n", answer + 2147483647);
            if (!holds(TOP "/data.txt", answer) || !holds(argv[1], 42)) return 1;
            return !holds(TOP "/generated/table.txt", vendor());
        }
    """,
    "script.sh.in": """
        set -e
        mkdir -p @CMAKE_BINARY_DIR@/made/deep
        cd @CMAKE_BINARY_DIR@/made/deep
        cat @CMAKE_SOURCE_DIR@/data.txt > copy.txt
        @CMAKE_BINARY_DIR@/reader copy.txt
        qemu-aarch64 -L /usr/aarch64-linux-gnu @CMAKE_BINARY_DIR@/reader @CMAKE_BINARY_DIR@/made/deep/copy.txt
    """,
}
FLAGS = ("--with=ubsan",)
FOLDER = "build/armlinux.armv8.gcc.ubsan"
PORTABLE = {"reads": "passed", "reads_once": "passed", "overflows": "failed", "script": "passed", "by_cmake": "passed"}


def git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


class Packed:
    """A builder that has tested and packed the project, and whose folders are then gone."""

    def __init__(self, top):
        need("aarch64-linux-gnu-gcc", "qemu-aarch64", "git")
        self.top, self.archive, vendor = top, top / "tests.zip", top / "gone/vendor"
        vendor.mkdir(parents=True)
        compile_vendor = ["aarch64-linux-gnu-gcc", "-shared", "-Wl,-soname,libvendor.so", "-olibvendor.so", "-xc", "-"]
        subprocess.run(compile_vendor, cwd=vendor, input=b"int vendor(void) { return 42; }", check=True)
        builder = Checkout(top / "gone/ci/project", PROJECT, {"UPLOAD_TOKEN": SECRET, "VENDOR": str(vendor)})
        builder.env["DOIT_CROSS_RESULTS"] = str(top / "passes")
        for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
            git(builder.root, *arguments)
        self.verdicts = builder.doit("test_arm", *FLAGS, code=1).verdicts
        builder.doit("pack_tests", *FLAGS, f"--archive={self.archive}")
        self.over_a_file = builder.doit("pack_tests", *FLAGS, "--archive=data.txt", code=3)
        secret = {"DEPLOY_TOKEN": "scratchXXXXXX"}
        self.with_a_secret = builder.doit("pack_tests", *FLAGS, f"--archive={top}/secret.zip", code=3, env=secret)
        builder.write({f"{FOLDER}/url.txt": "https://ci:made-up@models.invalid"})
        url = {"MODELS": "https://ci:made-up@models.invalid"}
        self.with_a_password = builder.doit("pack_tests", *FLAGS, f"--archive={top}/secret.zip", code=3, env=url)
        self.old_root, self.origin = builder.root, top / "moved/ci/project"
        (top / "gone").rename(top / "moved")

    def clone(self, folder, *programs):
        """Return a checkout on a machine that has only these programs, beside a shell's own tools and qemu."""
        git(self.top, "clone", self.origin, folder / "lab")
        (folder / "bin").mkdir()
        for program in ("sh", "cat", "mkdir", "qemu-aarch64", *programs):
            (folder / "bin" / program).symlink_to(shutil.which(program))
        return Checkout(folder / "lab", env={"PATH": str(folder / "bin"), "DOIT_CROSS_CACHE": str(folder / "cache")})

    def test(self, lab, *flags, code, archive=None):
        return lab.doit("test_arm", *FLAGS, f"--archive={archive or self.archive}", *flags, code=code)

    def edited(self, path, change):
        """Return a copy of the archive whose members `change` has edited."""
        with zipfile.ZipFile(self.archive) as old:
            members = {name: old.read(name) for name in old.namelist()}
        manifest = json.loads(members[MANIFEST])
        change(manifest, next(iter(manifest["builds"].values()))["files"], members)
        with zipfile.ZipFile(path, "w") as new:
            for name, content in (members | {MANIFEST: json.dumps(manifest)}).items():
                new.writestr(name, content)
        return path


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return Packed(tmp_path_factory.mktemp("packed"))


def test_the_archive_holds_each_content_once_and_no_secret(packed):
    with zipfile.ZipFile(packed.archive) as file:
        contents = [file.read(name) for name in file.namelist()]
    assert contents.count(b"42\n") == 1
    assert not any(SECRET.encode() in content for content in contents)
    assert SECRET in (packed.origin / FOLDER / "CMakeCache.txt").read_text()
    assert f"{FOLDER}/reader holds the value of a secret" in packed.with_a_secret.output
    assert "url.txt holds the value of a secret" in packed.with_a_password.output
    assert sorted(path.name for path in packed.top.iterdir()) == ["moved", "passes", "tests.zip"]
    assert "is no test archive" in packed.over_a_file.output
    assert (packed.origin / "data.txt").read_text() == "42\n"


def test_qemu_gives_the_builders_verdicts_or_none(packed, tmp_path):
    lab = packed.clone(tmp_path)
    first = packed.test(lab, code=2)
    assert packed.verdicts == PORTABLE | {"static": "passed", "peeks": "passed", "scans": "passed"}
    assert first.verdicts == PORTABLE | {"static": "not_run", "peeks": "not_run", "scans": "not_run"}
    assert f"--archive={packed.archive} --device=qemu --test_name=overflows" in first.output
    assert "signed integer overflow" in first.tests["overflows"]["message"]
    assert f"holds the path {packed.old_root}/data.txt" in first.tests["static"]["message"]
    assert f"it looks for {FOLDER}/libinner.a" in first.tests["peeks"]["message"]
    assert (lab.root / FOLDER / "made/deep/copy.txt").read_text() == "42\n"
    assert not (packed.top / "gone").exists()
    assert not list(tmp_path.glob("cache/programs/*/[!.]*"))

    again = packed.test(lab, "--test_name=reads,script", code=0)
    assert (again.ran, again.tests_run) == (set(), set())

    lab.write({f"{FOLDER}/one.txt": "mine\n", f"{FOLDER}/stale.txt": "stale\n"})
    mended = packed.test(lab, "--test_name=reads", "--rerun", code=0)
    assert mended.statuses["extract:tests"] == "ran"
    assert not (lab.root / FOLDER / "stale.txt").exists()
    assert {path.read_text() for path in lab.root.glob(".doit-cross-saved/*.saved")} == {"mine\n", "stale\n"}

    # An ordinary run takes nothing of the archive's for its own.
    lab.edit("module.c", "42", "41")
    tools = {"PATH": os.environ["PATH"], "VENDOR": str(packed.top / "moved/vendor")}
    own_cache = {"DOIT_CROSS_CACHE": os.environ["DOIT_CROSS_CACHE"]}
    assert lab.doit("test_arm", *FLAGS, "--test_name=reads", code=1, env=tools | own_cache).verdicts == {
        "reads": "failed"
    }


def test_the_builders_pass_counts_at_another_path(packed, tmp_path):
    lab = packed.clone(tmp_path)
    lab.env["DOIT_CROSS_RESULTS"] = str(packed.top / "passes")
    assert packed.test(lab, "--test_name=reads_once", code=0).tests_run == set()


def test_a_phone_gives_them_too(packed, phone, tmp_path):  # noqa: F811
    lab = packed.clone(tmp_path, "adb", "git")
    outcome = packed.test(
        lab, f"--device=adb:{phone.serial}", "--test_name=reads*,overflows,script,by_cmake,static", code=2
    )
    assert outcome.verdicts == PORTABLE | {"static": "not_run"}
    assert outcome.tests["script"]["device"] == f"adb:{phone.serial}"


def test_other_sources_are_refused(packed, tmp_path):
    lab = packed.clone(tmp_path, "git")
    lab.edit("module.c", "42", "41")
    assert "was built from, in module.c" in packed.test(lab, code=3).output
    (tmp_path / "bin/git").unlink()
    assert "was built from, in module.c" in packed.test(lab, code=3).output
    git(lab.root, "commit", "-am", "second")
    assert "was built from commit" in packed.test(lab, code=3).output
    assert "has no armlinux.armv7hf.gcc.ubsan" in packed.test(lab, "--arm_abi=armv7hf", code=3).output
    assert not (lab.root / "build").exists()


def test_a_file_that_differs_is_refused_though_git_calls_it_unchanged(packed, tmp_path):
    lab = packed.clone(tmp_path, "git", "sed")
    # Git LFS is such a filter: it stores other bytes than the work tree has.
    lab.write({".git/info/attributes": "data.txt filter=large\n", "data.txt": "41\n"})
    git(lab.root, "config", "filter.large.clean", "sed s/41/42/")
    git(lab.root, "update-index", "--skip-worktree", "module.c")
    lab.edit("module.c", "42", "41")
    git(lab.root, "diff", "HEAD", "--exit-code")
    assert "was built from, in data.txt, module.c" in packed.test(lab, code=3).output


def test_a_bad_archive_is_refused_and_no_file_is_lost(packed, tmp_path):
    lab, outside = packed.clone(tmp_path), tmp_path / "outside"
    outside.mkdir()

    def refusal(change, code=2):
        return packed.test(lab, code=code, archive=packed.edited(tmp_path / "bad.zip", change)).output

    def through_a_link(manifest, files, members):
        files.update({f"{FOLDER}/link": ["", 0, str(outside)], f"{FOLDER}/link/inner": ["", 0, "anywhere"]})

    (tmp_path / "cut.zip").write_bytes(packed.archive.read_bytes()[:-100])
    assert "cut.zip is damaged" in packed.test(lab, code=2, archive=tmp_path / "cut.zip").output
    assert "has format 2" in refusal(lambda manifest, files, members: manifest.update(format=2), code=3)
    swapped = refusal(lambda manifest, files, members: members.update({f"blobs/{files[f'{FOLDER}/reader'][0]}": b"x"}))
    assert "reader is not what was packed" in swapped
    assert "it names ../outside/x" in refusal(
        lambda manifest, files, members: files.update({"../outside/x": ["", 0, ""]})
    )
    assert "a link leads" in refusal(through_a_link)
    assert not list(outside.iterdir())

    lab.write({"generated/table.txt": "mine\n"})
    assert "has its own generated/table.txt" in packed.test(lab, code=2).output
    assert Path(lab.root, "generated/table.txt").read_text() == "mine\n"
