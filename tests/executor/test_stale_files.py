"""What an earlier run left behind changes no verdict."""

import shutil

import pytest

from support.cli import Checkout
from support.probes import VARIANT, probes


def scripts(root, **bodies):
    """A project with no compiler, whose tests are shell scripts that run in the build folder."""
    tests = "".join(f"add_test(NAME {name} COMMAND sh ${{CMAKE_SOURCE_DIR}}/{name}.sh)\n" for name in bodies)
    head = "cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\nenable_testing()\n"
    return Checkout(root, {"CMakeLists.txt": head + tests} | {f"{name}.sh": body for name, body in bodies.items()})


@pytest.mark.parametrize("is_link", [False, True])
def test_a_script_does_not_meet_its_own_files(tmp_path, is_link):
    body = "mkdir new && echo 1 >new/x && mv new out && echo 1 >>log && cmp log out/x"
    checkout = scripts(tmp_path / "p", own=body, lists="ls >names.$$")
    if is_link:
        (tmp_path / "disk").mkdir()
        (checkout.root / "build").symlink_to(tmp_path / "disk")
    checkout.doit("test_server")
    assert checkout.doit("test_server").tests_run == set()
    checkout.doit("test_server", "--rerun")
    checkout.write({"own.sh": "cmp log out/x"})
    assert checkout.doit("test_server", code=1).verdicts["own"] == "failed"


def test_a_program_keeps_its_pass_where_the_build_folder_is_a_link(tmp_path):
    checkout = probes(tmp_path / "p", 'probe(program)\nadd_test(NAME script COMMAND sh -c "date >out.$$")')
    (tmp_path / "disk").mkdir()
    (checkout.root / "build").symlink_to(tmp_path / "disk")
    checkout.doit("test_arm")
    assert checkout.doit("test_arm").tests_run == set()


def test_scripts_see_the_files_of_those_before_them_and_no_others(tmp_path):
    checkout = scripts(tmp_path, first="! ls | grep between", writer="echo good >between", reader="grep good between")
    checkout.doit("test_server")
    assert checkout.doit("test_server").tests_run == set()
    checkout.write({"first.sh": "! ls | grep betwee"})
    checkout.doit("test_server")
    (tmp_path / "build/host/between").unlink()
    assert checkout.doit("test_server").tests_run == set()
    checkout.write({"reader.sh": "grep goo between"})
    assert checkout.doit("test_server").tests_run == {"writer", "reader"}
    checkout.write({"writer.sh": "echo evil >between"})
    assert checkout.doit("test_server", code=1).verdicts["reader"] == "failed"
    checkout.write({"writer.sh": "echo good >between"})
    checkout.doit("test_server")
    alone = checkout.doit("test_server", "--test_name=reader", code=1)
    assert alone.verdicts == {"reader": "failed"}
    assert "which writer writes" in alone.tests["reader"]["hint"]
    checkout.doit("test_server")


def test_where_nothing_can_be_watched_tests_run_one_by_one_and_are_not_cached(tmp_path):
    checkout = scripts(tmp_path / "p", writer="sleep 0.2; echo good >between", reader="grep good between")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/cc").symlink_to(shutil.which("false"))
    checkout.env |= {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "DOIT_CROSS_CACHE": str(tmp_path / "cache")}
    for _ in range(2):
        outcome = checkout.doit("test_server")
        assert outcome.tests_run == {"writer", "reader"}
        assert "again" not in outcome.output
    checkout.doit("test_server", "--test_name=reader", code=1)


def test_a_script_that_reads_its_own_file_among_the_sources_depends_on_it(tmp_path):
    checkout = scripts(tmp_path, check=f"cd '{tmp_path}'; [ -f out ] || echo 1 >out; grep 1 out")
    checkout.doit("test_server")
    assert checkout.doit("test_server").tests_run == {"check"}
    assert checkout.doit("test_server").tests_run == set()
    checkout.write({"out": "2"})
    checkout.doit("test_server", code=1)


def test_an_artifact_that_this_run_does_not_build_is_out_of_sight(tmp_path):
    tests = """
        add_library(extra MODULE inner.c)
        add_test(NAME script COMMAND sh -c "test -f libextra.so")
        probe(opens dlopen !./libextra.so env DIR ${CMAKE_BINARY_DIR} WITH ENVIRONMENT DIR=${CMAKE_BINARY_DIR})
    """
    checkout = probes(tmp_path, tests)
    checkout.doit("test_arm")
    checkout.edit("CMakeLists.txt", "MODULE", "MODULE EXCLUDE_FROM_ALL")
    checkout.doit("build_single", "--test_name=extra")
    assert checkout.doit("test_arm", code=1).verdicts == {"script": "failed", "opens": "failed"}
    assert (tmp_path / f"build/{VARIANT}/libextra.so").exists()


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_what_a_custom_target_made_is_out_of_sight_unless_this_run_builds_it(tmp_path, generator):
    tests = """
        add_custom_command(OUTPUT table COMMAND echo rows >table)
        add_custom_target(extra DEPENDS table COMMAND touch undeclared)
        add_custom_command(OUTPUT shared COMMAND echo rows >shared)
        add_custom_target(also DEPENDS shared)
        add_custom_target(always ALL DEPENDS shared)
        add_test(NAME script COMMAND test -f undeclared)
        probe(reads read !table rows)
        probe(reads_shared read !shared rows)
    """
    checkout = probes(tmp_path, tests)
    checkout.write({"doit-cross.toml": f'[cmake]\ngenerator = "{generator}"\ntargets = ["all", "extra"]\n'})
    checkout.doit("test_arm")
    checkout.edit("doit-cross.toml", ', "extra"', "")
    verdicts = checkout.doit("test_arm", code=1).verdicts
    assert verdicts == {"script": "failed", "reads": "failed", "reads_shared": "passed"}
    assert (tmp_path / f"build/{VARIANT}/table").exists()


def test_users_of_one_fixture_get_a_clean_runs_verdict(tmp_path):
    tests = """
        probe(setup write db good WITH FIXTURES_SETUP f)
        foreach(name one two three)
          probe(${name} read !db good WITH FIXTURES_REQUIRED f)
        endforeach()
    """
    checkout = probes(tmp_path, tests)

    def run(*words, code=0, **arguments):
        sections = (f"[tests.{name}]\nargs = {text.split()}\n" for name, text in arguments.items())
        checkout.write({"doit-cross.toml": "".join(sections)})
        return checkout.doit("test_arm", *words, code=code)

    run()
    assert run(two="say hello").tests_run == {"setup", "two"}
    assert run(two="write db evil", code=1).verdicts["three"] == "failed"
    run("--test_name=three", two="write db evil")
    assert run(two="write db evil", code=1).verdicts["three"] == "failed"
    run(one="write note x", three="read !note x")
    assert run(one="write note x", three="read !note x").tests_run == set()
    assert run(one="write note x", three="read !note x say edited").tests_run == {"setup", "one", "three"}
    assert run(three="read !note x say edited", code=1).verdicts["three"] == "failed"
