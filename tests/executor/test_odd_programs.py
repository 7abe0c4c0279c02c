"""However a program reaches its files, its pass depends on them, and being watched changes no verdict."""

import os
import shutil

import pytest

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
"""
READERS = {"plain", "descriptor", "closes", "quote", "thread", "long", "link_in"}
GOOD = {"private/secret.txt": "good", 'private/a","b': "good", "many/sub/linked.txt": "good"}


@pytest.fixture(scope="module", params=["", "-static"])
def checkout(request, tmp_path_factory):
    top = tmp_path_factory.mktemp("odd")
    tests = f"{TESTS}target_link_options(odd PRIVATE {request.param} -pthread)"
    checkout = probes(top / "project", tests, files=GOOD | {"odd.c": ODD, "shell.c": "int main(void) { return 0; }"})
    checkout.is_static = bool(request.param)
    (top / "strace").write_text(f'#!/bin/sh\necho "$*" >>{top}/straced\nexec {shutil.which("strace")} "$@"\n')
    (top / "strace").chmod(0o755)
    checkout.env |= {"PATH": f"{top}:{os.environ['PATH']}"}
    checkout.doit("test_arm")
    return checkout


def test_whatever_traced_a_test_an_edit_to_what_it_read_reruns_it(checkout):
    assert not checkout.doit("test_arm").tests_run
    checkout.write(dict.fromkeys(GOOD, "evil"))
    outcome = checkout.doit("test_arm", code=1)
    checkout.write(GOOD)
    assert {name for name, status in outcome.verdicts.items() if status == "failed"} == outcome.tests_run == READERS
    checkout.doit("test_arm")


def test_only_a_static_program_needs_strace(checkout):
    log = checkout.root.parent / "straced"
    log.write_text("")
    checkout.doit("test_arm", "--test_name=simple,thread", "--rerun")
    assert log.read_text().count("qemu-aarch64") == int(checkout.is_static)


@pytest.mark.parametrize(("name", "path"), [("neon", "neon/file"), ("plugin", "aarch64/libbad.so")])
def test_a_path_that_only_looks_like_the_loaders_search_counts(checkout, name, path):
    checkout.doit("test_arm", f"--test_name={name}")
    checkout.write({f"private/{path}": ""})
    verdicts = checkout.doit("test_arm", f"--test_name={name}", code=1).verdicts
    shutil.rmtree((checkout.root / "private" / path).parent)
    assert verdicts == {name: "failed"}


def test_the_first_open_gives_descriptor_3(tmp_path):
    files = {"three.c": '#include <fcntl.h>\nint main(void) { return open("/dev/null", O_RDONLY) != 3; }'}
    checkout = probes(tmp_path, "add_executable(three three.c)\nadd_test(NAME three COMMAND three)", files=files)
    for verb in ("test_arm", "test_server"):
        assert checkout.doit(verb).verdicts == checkout.doit(verb, "--rerun").verdicts == {"three": "passed"}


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


def test_a_hang_is_not_hidden_by_a_second_run(checkout):
    checkout.doit("test_arm", "--test_name=hangs", "--rerun")
    checkout.write({"private/hang-once": ""})
    assert checkout.doit("test_arm", "--test_name=hangs", "--rerun", code=1).verdicts == {"hangs": "timeout"}
    (checkout.root / "private/hang-once").unlink()


def test_what_a_programs_shell_command_leaves_is_gone_at_its_next_run(checkout):
    checkout.doit("test_arm", "--test_name=shell", "--rerun")
    checkout.write({"shell.c": '#include <stdlib.h>\nint main(void) { return !!system("mkdir " BUILD "/out"); }'})
    for flags in ((), ("--rerun",)):
        assert checkout.doit("test_arm", "--test_name=shell", *flags).verdicts == {"shell": "passed"}


def test_a_trap_is_not_hidden_by_a_second_run(checkout):
    checkout.write({"private/trap-once": ""})
    assert checkout.doit("test_arm", "--test_name=flaky", "--rerun", code=1).verdicts == {"flaky": "crashed"}
    (checkout.root / "private/trap-once").unlink()
    checkout.doit("test_arm", "--test_name=flaky")


def test_qemus_static_build_is_used_where_it_lies_beside_the_usual_one(checkout, tmp_path):
    for name in ("qemu-aarch64", "qemu-aarch64-static"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "this is {name}."\nexec {shutil.which("qemu-aarch64")} "$@"\n')
        (tmp_path / name).chmod(0o755)
    outcome = checkout.doit("test_arm", "--test_name=plain", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert "this is qemu-aarch64-static." in (checkout.root / outcome.tests["plain"]["log"]).read_text()
