"""A test that runs more cheaply than last time gets the same verdict, and its pass depends on the same files."""

import os
import shutil

import pytest

from doit_cross.system.tracing import FileAccesses
from support.probes import probes

ODD = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
static void *is_good(void *file) { char c = 0; read((long)file, &c, 1); return (void *)(long)(c == 'g'); }
int main(int argc, char **argv) {
  pthread_t thread; void *good = 0; long file = -1;
  switch (argv[1][0]) {
    case 'd': file = openat(open(PRIVATE, O_PATH), "secret.txt", O_RDONLY); break;
    case 'c': for (int fd = 3; fd < 20; fd++) close(fd); file = open(PRIVATE "/secret.txt", O_RDONLY); break;
    case 'q': file = open(PRIVATE "/a\",\"b", O_RDONLY); break;
    case 'l': for (int i = 0; i < 50000; i++) getppid(); file = open(PRIVATE "/secret.txt", O_RDONLY); break;
    case 'n': return !access(PRIVATE "/neon", F_OK);
    case 'p': return !access(PRIVATE "/aarch64/libbad.so", F_OK);
    case 'h': if (!unlink(PRIVATE "/hang-once")) pause(); return 0;
    case '3': return fcntl(3, F_GETFD) != -1;
    case 's': symlink("sub", "link"); rename("link", "moved");
      file = open("moved/linked.txt", O_RDONLY); unlink("moved"); break;
    case 'f': if (!unlink(PRIVATE "/trap-once")) __builtin_trap(); return 0;
    case 't':
      pthread_create(&thread, 0, is_good, (void *)(long)open(PRIVATE "/secret.txt", O_RDONLY));
      return pthread_join(thread, &good) || !good;
  }
  return !is_good((void *)file);
}
"""
TESTS = """
    add_executable(odd odd.c)
    target_compile_definitions(odd PRIVATE PRIVATE="${CMAKE_SOURCE_DIR}/private")
    foreach(way descriptor closes quote thread long neon flaky plugin hangs 3)
      add_test(NAME ${way} COMMAND odd ${way})
    endforeach()
    set_tests_properties(hangs PROPERTIES TIMEOUT 3)
    add_test(NAME link_in COMMAND odd symlink WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/many)
    add_executable(shell shell.c)
    add_test(NAME shell COMMAND shell)
    target_compile_definitions(shell PRIVATE BUILD="${CMAKE_BINARY_DIR}")
    probe(simple say hello)
    probe(plain read @secret.txt good absent @marker)
    foreach(way reads probes lists writes_below)
      add_test(NAME ${way} COMMAND switch ${way} WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/many)
    endforeach()
    add_executable(switch switch.c)
"""
SWITCH = r"""
#include <dirent.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
  int count = 0;
  if (!USES_FOLDER) return !fopen("new.txt", "w");
  switch (argv[1][0]) {
    case 'r': return !fopen("sub/" "7", "r");
    case 'p': return access("sub/" "7", F_OK) ? 0 : 1;
    case 'w': return !fopen("sub/" "new", "w");
  }
  for (DIR *folder = opendir("."); readdir(folder);) count++;
  return count != 3;
}
"""
READERS = {"plain", "descriptor", "closes", "quote", "thread", "long", "link_in"}
IN_MANY = "--test_name=reads,probes,lists,writes_below"
GOOD = {"private/secret.txt": "good", 'private/a","b': "good", "many/sub/linked.txt": "good"}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    top = tmp_path_factory.mktemp("shortcuts")
    files = {"odd.c": ODD, "switch.c": f"#define USES_FOLDER 0\n{SWITCH}", **{f"many/sub/{n}": "" for n in range(250)}}
    checkout = probes(top / "project", TESTS, files=files | GOOD | {"shell.c": "int main(void) { return 0; }"})
    (top / "strace").write_text(f'#!/bin/sh\necho "$*" >>{top}/straced\nexec {shutil.which("strace")} "$@"\n')
    (top / "strace").chmod(0o755)
    checkout.env |= {"PATH": f"{top}:{os.environ['PATH']}"}
    checkout.doit("test_arm")
    return checkout


def test_whatever_traced_a_test_an_edit_to_what_it_read_reruns_it(checkout):
    for _ in range(2):  # first it tries qemu's trace, and then it knows whether that is enough
        assert set(checkout.doit("test_arm", "--rerun").verdicts.values()) == {"passed"}
        assert not checkout.doit("test_arm").tests_run
    checkout.doit("test_arm", "--rerun")
    checkout.write(dict.fromkeys(GOOD, "evil"))
    outcome = checkout.doit("test_arm", code=1)
    checkout.write(GOOD)
    assert {name for name, status in outcome.verdicts.items() if status == "failed"} == outcome.tests_run == READERS
    checkout.doit("test_arm")


def test_a_short_plain_test_needs_no_strace_and_one_with_threads_keeps_it(checkout):
    log, words = checkout.root.parent / "straced", ("test_arm", "--test_name=simple,thread", "--rerun")
    for _ in range(10):  # on a busy machine, no test is short
        log.write_text("")
        checkout.doit(*words)
        if "simple.trace" not in log.read_text():
            break
    assert "simple.trace" not in log.read_text()
    assert log.read_text().count("thread.trace") == 1


def test_a_test_that_comes_to_use_its_large_working_folder_finds_it_whole(checkout):
    checkout.doit("test_arm", IN_MANY)
    shutil.rmtree(checkout.root / ".doit-cross/sandboxes")
    checkout.doit("test_arm", IN_MANY, "--rerun")
    assert not list((checkout.root / ".doit-cross/sandboxes").rglob("sub"))
    checkout.write({"switch.c": f"#define USES_FOLDER 1\n{SWITCH}"})
    verdicts = checkout.doit("test_arm", IN_MANY, code=1).verdicts
    checkout.write({"switch.c": f"#define USES_FOLDER 0\n{SWITCH}"})
    assert verdicts == {"reads": "passed", "probes": "failed", "lists": "passed", "writes_below": "passed"}


@pytest.mark.parametrize(("name", "path"), [("neon", "neon/file"), ("plugin", "aarch64/libbad.so")])
def test_a_path_that_only_looks_like_the_loaders_search_counts(checkout, name, path):
    checkout.doit("test_arm", f"--test_name={name}")
    checkout.write({f"private/{path}": ""})
    verdicts = checkout.doit("test_arm", f"--test_name={name}", code=1).verdicts
    shutil.rmtree((checkout.root / "private" / path).parent)
    assert verdicts == {name: "failed"}


def test_a_test_that_qemus_trace_has_failed_gets_strace_from_then_on(tmp_path):
    files = {"three.c": '#include <fcntl.h>\nint main(void) { return open("/dev/null", O_RDONLY) != 3; }'}
    checkout = probes(tmp_path, "add_executable(three three.c)\nadd_test(NAME three COMMAND three)", files=files)
    verdicts = [checkout.doit("test_arm", "--rerun", code=None).verdicts["three"] for _ in range(5)]
    assert verdicts.count("passed") >= 4


def test_a_missing_folder_in_the_search_path_stays_an_input(tmp_path):
    """The loader tries it for a system library first, and never again in that run."""
    tests = """
        add_executable(alone alone.c)
        target_link_options(alone PRIVATE -Wl,-rpath,${CMAKE_SOURCE_DIR}/later)
        add_test(NAME alone COMMAND alone)
    """
    checkout = probes(tmp_path, tests, files={"alone.c": "int main(void) { return 0; }"})
    checkout.doit("test_arm")
    checkout.write({"later/libc.so.6": "not a library, and long enough for the loader to read its header whole" * 20})
    assert checkout.doit("test_arm", code=1).verdicts == {"alone": "failed"}


def test_a_file_that_replaces_a_link_no_longer_leads_to_its_target():
    calls = ['symlink("data","cur")', 'rename("new","cur")', 'open("cur",O_WRONLY)', 'open("data",O_RDONLY)']
    accesses = FileAccesses("/work")
    accesses.read_qemu([f"7 {call} = 0\n".encode() for call in calls], "/sysroot")
    assert "/work/data" in accesses.read - accesses.written


def test_a_hang_is_not_hidden_by_a_second_run(checkout):
    checkout.doit("test_arm", "--test_name=hangs", "--rerun")
    checkout.write({"private/hang-once": ""})
    assert checkout.doit("test_arm", "--test_name=hangs", "--rerun", code=1).verdicts == {"hangs": "timeout"}


def test_a_short_test_that_comes_to_start_a_program_has_that_traced(checkout):
    checkout.doit("test_arm", "--test_name=shell", "--rerun")
    checkout.write({"shell.c": '#include <stdlib.h>\nint main(void) { return !!system("mkdir " BUILD "/out"); }'})
    for flags in ((), ("--rerun",)):
        assert checkout.doit("test_arm", "--test_name=shell", *flags).verdicts == {"shell": "passed"}


def test_a_trap_is_not_hidden_by_a_second_run(checkout):
    for _ in range(2):  # under either tracer
        checkout.write({"private/trap-once": ""})
        assert checkout.doit("test_arm", "--test_name=flaky", "--rerun", code=1).verdicts == {"flaky": "crashed"}
    checkout.doit("test_arm", "--test_name=flaky")


@pytest.mark.parametrize(
    ("call", "is_complete"),
    [
        ('openat(AT_FDCWD,"a",O_RDONLY) = 4', True),
        ('newfstatat(4,"",0x55,0x1000) = 0', True),
        ("Unknown syscall 293", True),
        ("Unknown syscall 437", False),
        ('openat(4,"a",O_RDONLY) = 5', False),
        ("renameat2(4294967196,4552040,4294967196,4552056,0,1) = 0", False),
        ('openat(AT_FDCWD,"a\nb",O_RDONLY) = 4', False),
        ('execve("/bin/sh",{"sh",NULL})', False),
        ("fchdir(4) = 0", False),
    ],
)
def test_qemus_trace_is_complete_only_if_it_names_every_file(call, is_complete):
    accesses = FileAccesses("/work")
    accesses.read_qemu(f"7 {call}\n7 exit_group(0)\n".encode().splitlines(keepends=True), "/sysroot")
    assert accesses.is_complete == is_complete


def test_qemus_static_build_is_used_where_it_lies_beside_the_usual_one(checkout, tmp_path):
    for name in ("qemu-aarch64", "qemu-aarch64-static"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "this is {name}."\nexec {shutil.which("qemu-aarch64")} "$@"\n')
        (tmp_path / name).chmod(0o755)
    outcome = checkout.doit("test_arm", "--test_name=plain", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert "this is qemu-aarch64-static." in (checkout.root / outcome.tests["plain"]["log"]).read_text()
