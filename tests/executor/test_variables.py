"""A pass depends on every inherited variable that the test can read, and survives a change of CI job."""

import os
import subprocess

import pytest

from support.cli import Checkout, need

HEAD = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\nextern char **environ;\nint outside(void);\n"
BODIES = {
    "mixed_case": 'return !!getenv("OpenThing_Log");',
    "job_like": 'return !!getenv("SYSTEM_CONFIG");',
    "joined": 'char name[64]; sprintf(name, "My_Lib_%s", v[1]); return !!getenv(name);',
    "by_library": "return outside();",
    "by_data": 'char name[64]; return fscanf(fopen(v[2], "r"), "%63s", name) != 1 || getenv(name);',
    "scans": "for (char **at = environ; *at; at++) if (at[0][0] == 'Z' && at[0][1] == 'Z') return 1; return 0;",
}
READS = {
    "mixed_case": "OpenThing_Log", "job_like": "SYSTEM_CONFIG", "joined": "My_Lib_level", "by_library": "Outer_Mode",
    "by_data": "From_Data", "scans": "ZZ_ANY", "script": "CI_MODE", "sourced": "GITHUB_REF_NAME",
}  # fmt: skip


def job(number):
    names = ("GITHUB_RUN_ID", "CI_JOB_ID", "BUILD_NUMBER", "RUNNER_NAME", "HOSTNAME", "SYSTEM_JOBID", "SHLVL", "OLDPWD")
    return dict.fromkeys(names, str(number))


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    need("cmake", "ninja", "gcc", "strace")
    top = tmp_path_factory.mktemp("variables")
    (top / "outside.c").write_text(HEAD + 'int outside(void) { return !!getenv("Outer_Mode"); }')
    subprocess.run(["gcc", "-shared", "-fPIC", "outside.c", "-o", "liboutside.so"], cwd=top, check=True)
    lists = f"""
        cmake_minimum_required(VERSION 3.20)
        project(p C)
        enable_testing()
        foreach(name {" ".join(BODIES)})
          add_executable(${{name}} ${{name}}.c)
          add_test(NAME ${{name}} COMMAND ${{name}} level ${{CMAKE_SOURCE_DIR}}/name.txt)
        endforeach()
        target_link_libraries(by_library {top}/liboutside.so)
        add_test(NAME script COMMAND sh -c "test -z \\"$CI_MODE\\"")
        add_test(NAME sourced COMMAND bash -c ". ./part.sh" WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}})
    """
    files = {f"{name}.c": f"{HEAD}int main(int c, char **v) {{ {body} }}" for name, body in BODIES.items()}
    files |= {"CMakeLists.txt": lists, "name.txt": "From_Data", "part.sh": 'test -z "${GITHUB_REF_NAME}"'}
    checkout = Checkout(top / "p", files)
    checkout.doit("test_server", env=job(1))
    return checkout


def test_another_job_reruns_nothing_and_why_agrees(checkout):
    assert "would run" not in checkout.doit("why", "test_server", env=job(2)).output
    assert checkout.doit("test_server", env=job(2)).tests_run == set()
    other_path = {"PATH": f"{os.environ['PATH']}:/nowhere"}
    assert checkout.doit("test_server", env=other_path).tests_run == {"scans"}


def test_each_variable_that_is_read_counts(checkout):
    for names in (
        READS.keys() - {"scans", "script", "sourced"} - {"job_like"},
        {"script", "sourced", "job_like"},
        {"scans"},
    ):
        outcome = checkout.doit("test_server", env={READS[name]: "1" for name in names}, code=1)
        assert {name for name, status in outcome.verdicts.items() if status != "passed"} == names
        checkout.doit("test_server")
