"""How the library starts programs: under itself, under strace, unwatched, or through the launcher."""

import os
import re

import pytest

from support.cli import need

ARM = "aarch64-linux-gnu-gcc"
CHILD = 'char *child[] = {"touch", "new", NULL}, *none[] = {NULL}; pid_t pid; clearenv();'
STARTS = {
    "execve": 'execve("/usr/bin/touch", child, none)',
    "execlp": 'execlp("touch", "touch", "new", NULL)',
    "fexecve": 'fexecve(open("/usr/bin/touch", O_RDONLY | O_CLOEXEC), child, none)',
    "syscall": 'syscall(SYS_execve, "/usr/bin/touch", child, none)',
    "posix_spawnp": 'posix_spawnp(&pid, "touch", NULL, NULL, child, none); wait(NULL)',
    "system": r"""CHECK(system("touch 'new'; test \"$0\" = sh && exit 3") == 3 << 8)""",
    "popen": 'pclose(popen("touch new", "r"))',
}
STARTS_ITS_ARGUMENTS = 'access("seen-by-strace", 0); if (argc > 1) execv(argv[1], argv + 1)'
RUST = 'extern int __xpg_strerror_r(); void *volatile used[] = {__xpg_strerror_r, pthread_getattr_np}; puts("%s")'


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_a_child_stays_watched_without_an_environment(watch, start):
    watch.run(watch.main(CHILD + start))
    assert (watch.events("iH"), watch.asked()) == (["i./new", "H./new"], "fnew")
    assert not watch.events("UO")


@pytest.mark.parametrize(("text", "mode"), [("\0", 0o755), ("\x7fELF", 0o755), ("#!/bin/sh", 0o644)])
def test_a_program_that_cannot_start_is_only_looked_at(watch, text, mode):
    watch.write(bad=text)
    (watch.folder / "bad").chmod(mode)
    watch.run(watch.main('execv("bad", argv)'))
    assert watch.in_project() == "Pbad"
    assert not watch.events("UO")


@pytest.mark.parametrize(
    ("body", "flags", "compiler", "events"),
    [
        ("", ["-static"], "gcc", "O"),
        ("", [], "musl-gcc", "O"),
        ('static const char __attribute__((used, section(".go.buildinfo"))) go[] = "go"', [], "gcc", "O"),
        (RUST % "/rustix-1.0/src", [], "gcc", "O"),
        (RUST % "plain Rust", [], "gcc", ""),
        ("", ["-fopenmp", "-Wl,--no-as-needed", "-fsanitize=address"], "gcc", ""),
        ('puts("TracerPid:")', ["-static"], "gcc", "U"),
        ('puts("TracerPid:")', [], "gcc", ""),
    ],
    ids=["static", "musl", "Go", "rustix", "Rust", "libasan and libgomp", "static doctest", "doctest"],
)
def test_a_program_goes_to_strace_by_what_it_holds(watch, body, flags, compiler, events):
    need("strace")
    assert not watch.run(watch.main(body, *flags, compiler=compiler)).stderr
    assert "".join(event[0] for event in watch.events("OU")) == events
    assert watch.asked() == ("t" if events else "")


def test_children_of_a_static_program_get_the_library_and_no_second_strace(watch):
    need("strace")
    static = watch.main(STARTS_ITS_ARGUMENTS, "-static")
    watch.run(static, "/bin/sh", "-c", f": >new; {static}")
    (traced,) = watch.events("O")
    assert (watch.logs / f"{traced[1:17]}.strace").read_text().count("seen-by-strace") == 2
    assert watch.asked() == "t fnew"


def test_ldd_does_not_list_the_library(watch):
    need("strace", "ldd")
    output = watch.run("ldd", "/bin/sh").stdout
    assert "libc.so" in output
    assert watch.library() not in output


@pytest.mark.parametrize("flags", [[], ["-static"]])
def test_gdb_works_as_unwatched(watch, flags):
    need("gdb-multiarch")
    program = watch.main('return access("none", 0) + 8', "-g", *flags)
    command = ["gdb-multiarch", "-nx", "-batch", "-ex", "break main", "-ex", "run", "-ex", "continue", program]
    watched, plain = (
        re.sub(r"0x\w+|process \d+", "", run(*command).stdout) for run in (watch.run, watch.run_unwatched)
    )
    assert watched == plain
    assert "exited with code 07" in watched
    assert (f"U{program}" if flags else "M./none") in watch.log()


def test_valgrind_works_as_unwatched(watch):
    need("valgrind", "strace")
    program = watch.main('fclose(fopen("new", "w")); stat("new", malloc(200))')
    command = ["valgrind", "--leak-check=full", "--error-exitcode=9", program]
    watched, plain = (run(*command, code=9).stderr for run in (watch.run, watch.run_unwatched))
    summary = re.compile(r"(?:in use at exit|heap usage|definitely lost|ERROR SUMMARY):.*")
    assert summary.findall(watched) == summary.findall(plain) != []


@pytest.fixture
def launcher(watch):
    """Return the launcher's variable, with a client that prints what it got."""
    body = 'for (int at = 1; at < argc; at++) printf("%s ", argv[at]); printf("%s", getenv("LD_PRELOAD") ?: "plain")'
    client = watch.main(body, name="client")
    return {"DOIT_CROSS_LAUNCHER": "\n".join(["183", watch.library(), client, "socket", "/"])}


def test_a_target_program_goes_to_the_client(watch, launcher):
    target = watch.main("", "-static", name="target", compiler=ARM)
    assert watch.run("env", "-i", target, "x", **launcher).stdout == f"socket {target} {target} x plain"
    assert not watch.events("OU")


@pytest.mark.parametrize("compiler", [ARM, "arm-linux-gnueabihf-gcc"])
def test_a_guest_starts_host_programs_under_the_host_library(watch, launcher, compiler):
    need("strace")
    target, static = watch.main("", name="target", compiler=ARM), watch.main("", "-static", name="static")
    body = """
        CHECK(!system(": >first") && !clearenv());
        for (int at = 1; at < argc; at++) if (vfork()) wait(NULL); else execl(argv[at], "name", "second", NULL);
    """
    done = watch.run_guest(compiler, watch.main(body, compiler=compiler), "/bin/mkdir", static, target, **launcher)
    assert (done.stdout, done.stderr) == (f"socket {target} name second plain", "")
    assert watch.asked() == "ffirst nsecond t"
    assert [event[0] for event in watch.events("OU")] == ["O"]


@pytest.mark.parametrize("start", ['system("true")', 'execl("/bin/true", "true", NULL)'])
def test_a_guest_without_the_launcher_says_that_its_child_is_unwatched(watch, start):
    assert not watch.run_guest(ARM, watch.main(start, compiler=ARM)).stderr
    assert len(watch.events("U")) == 1


def test_many_children_of_vfork_leave_no_memory_behind(watch):
    body = """
        for (int at = 0; at < 100; at++) {
            if (vfork()) wait(NULL); else execlp("true", "true", NULL);
            char pages[99] = {0};
            if (at % 99 == 0 && read(open("/proc/self/statm", O_RDONLY), pages, 98)) write(1, pages, strlen(pages));
        }
    """
    first, last = watch.run(watch.main(body)).stdout.splitlines()
    assert first.split()[0] == last.split()[0]


def test_the_library_may_be_named_by_a_descriptor(watch):
    with open(watch.library(), "rb") as file:
        watch.run("env", "-i", "/bin/mkdir", "new", LD_PRELOAD=f"/proc/{os.getpid()}/fd/{file.fileno()}")
    assert watch.in_project() == "Mnew Wnew"
