"""`doit coverage`."""

import re
import subprocess
import xml.etree.ElementTree as ET

import pytest

from doit_cross.api import Target
from doit_cross_plugins.coverage import Coverage
from support.cli import Checkout, need

FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(signs C)
        enable_testing()
        configure_file(unused.c generated/unused.c COPYONLY)
        add_library(generated STATIC ${CMAKE_BINARY_DIR}/generated/unused.c)
        add_library(sign SHARED sign.c)
        add_library(unused STATIC unused.c)
        add_executable(check tests/check.c)
        target_link_libraries(check sign)
        add_test(NAME up COMMAND check 5 1)
        add_test(NAME down COMMAND check -5 -1)
        add_test(NAME by_script COMMAND sh -c "./check 7 1 && ./check 8 1")
    """,
    "sign.c": """\
        int sign(int value) {
          if (value > 0)
            return 1;
          if (value < 0)
            return -1;
          return 0;
        }
    """,
    "unused.c": "int unused(void) { return 0; }\n",
    "tests/check.c": """
        #include <stdlib.h>
        int sign(int);
        int main(int argc, char **argv) { return sign(atoi(argv[1])) != atoi(argv[2]); }
    """,
}
ALL = {3: 3, 5: 1, 6: 0}


def counts(project, file="sign.c"):
    """How often each `return` ran, by lcov.info."""
    (record,) = [each for each in lcov(project).split("end_of_record") if re.search(rf"(?m)^SF:(.*/)?{file}$", each)]
    found = {int(line): int(count) for line, count in re.findall(r"(?m)^DA:(\d+),(\d+)", record)}
    return {line: found[line] for line in ALL} if file == "sign.c" else found


def lcov(project):
    return (project.root / "build/coverage/lcov.info").read_text()


def test_counts_are_merged_over_tests_and_a_cached_pass_keeps_its_own(tmp_path, device):
    project = Checkout(tmp_path / "project", FILES | {"doit-cross.toml": device.toml})
    assert re.search(r"coverage: \d+\.\d% of \d+ lines", project.doit("coverage", device.flag).output)
    assert (counts(project), counts(project, "unused.c")) == (ALL, {1: 0})
    assert ET.parse(project.root / "build/coverage/cobertura.xml").find(".//class[@filename='sign.c']") is not None
    assert "sign.c" in (project.root / "build/coverage/index.html").read_text()

    assert project.doit("coverage", device.flag).tests_run == set()
    assert counts(project) == ALL
    project.doit("coverage", device.flag, "--test_name=down")
    assert counts(project) == {3: 0, 5: 1, 6: 0}

    next(project.root.glob(".doit-cross/results/*/up.zip")).write_bytes(b"damaged")
    assert project.doit("coverage", device.flag).tests_run == {"up"}
    assert counts(project) == ALL


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_edit_and_a_failed_test_leave_a_true_report(tmp_path, compiler):
    need(compiler, "llvm-cov")
    project, flags = Checkout(tmp_path / "project", FILES), ("coverage", "--arm_os=host", f"--arm_lang={compiler}")
    project.doit(*flags)
    assert counts(project) == ALL
    project.edit("sign.c", "value < 0", "value < -9")
    project.edit("CMakeLists.txt", "add_library(unused STATIC unused.c)", "")
    project.write({"doit-cross.toml": '[plugins.coverage]\nexclude = ["test*"]'})
    assert project.doit(*flags, code=1).verdicts["down"] == "failed"
    assert counts(project) == {3: 3, 5: 0, 6: 1}
    assert re.findall(r"(?m)^SF:(?:.*/)?(.*)", lcov(project)) == ["sign.c"]
    assert not list(project.root.glob("build/coverage/*unused*"))
    project.write({"doit-cross.toml": "[plugins.coverage]\nfail_under = 99"})
    assert "less than 99%" in project.doit(*flags, "--test_name=up", code=1).output


def test_shards_from_several_machines_are_merged_if_their_sources_agree(tmp_path):
    toml = {"doit-cross.toml": '[plugins.coverage]\nexclude = ["tests"]'}
    first, last = (Checkout(tmp_path / name, FILES | toml) for name in ("first", "last"))
    for number in (1, 2):
        assert "lacks shard" in first.doit("coverage", f"--shard={number}/3").output
    (last.root / "build/coverage").mkdir(parents=True)
    subprocess.run(["cp", "-r", first.root / "build/coverage/shards", last.root / "build/coverage"], check=True)
    assert "lacks shard" not in last.doit("coverage", "--shard=3/3").output
    assert counts(last) == ALL
    last.edit("tests/check.c", "sign(atoi(argv[1])) !=", "sign(atoi(argv[1]) * 2) !=")
    assert "lacks shard 1, 2 of 3" in last.doit("coverage", "--shard=3/3").output
    assert not (last.root / ".doit-cross-saved").exists()
    next(last.root.glob("build/coverage/shards/*.3-of-3.json")).write_text("mine")
    last.doit("coverage", "--shard=3/3")
    assert [each.read_text() for each in last.root.glob(".doit-cross-saved/*.saved")] == ["mine"]


def test_no_counts_are_an_error(tmp_path):
    project = Checkout(tmp_path / "project", FILES | {"tests/check.c": "#include <unistd.h>\nint main() { _exit(0); }"})
    assert "no test of armlinux.armv8.gcc.coverage wrote any counts" in project.doit("coverage", code=2).output
    assert not (project.root / "build/coverage").exists()


def test_a_library_whose_destructors_never_run_counts_each_line_once_with_androids_flags(tmp_path):
    """bionic runs a library's destructors only at dlclose. Here a linker script drops them, or leaves them."""
    need("clang", "clang++", "llvm-cov")
    folders = dict.fromkeys(("root", "source", "build", "dist"), tmp_path)
    flags = Coverage().plan(Target(os="android", abi="armv8", lang="clang", **folders), None).compile_flags
    (tmp_path / "a.c").write_text("int a(void) {\n  return 0;\n}\n")
    (tmp_path / "b.cc").write_text("#include <cstdlib>\nstatic struct B {\n  ~B() { std::rand(); }\n} b;\n")
    (tmp_path / "main.c").write_text("int a(void); int main(void) { return a(); }")
    (tmp_path / "drop.ld").write_text("SECTIONS { /DISCARD/ : { *(.fini_array*) } } INSERT BEFORE .init")

    def run(*argv):
        return subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    run("clang", *flags, "-fPIC", "-std=c89", "-pedantic", "-Wall", "-Wextra", "-Werror", "-c", "a.c")
    run("clang++", *flags, "-fPIC", "-c", "b.cc")
    for script in (["-Wl,-T,drop.ld"], []):
        run("clang++", "--coverage", "-shared", "a.o", "b.o", *script, "-o", "liba.so")
        run("clang", "main.c", tmp_path / "liba.so")
        run("./a.out")
        report = run("llvm-cov", "gcov", "--stdout", "a.gcda", "b.gcda")
        assert re.findall(r"(?m)^ *(\S+): *\d+: +(?:return 0|~B)", report) == ["1", "1"]
        for path in tmp_path.glob("*.gcda"):
            path.unlink()
