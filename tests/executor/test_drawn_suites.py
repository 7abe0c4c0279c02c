"""A drawn suite whose tests share files gets the verdicts of serial CTest in a clean build.

DRAWN_SUITES=0-299 chooses the seeds. Every fourth seed runs under qemu, and the others on this host.
DRAWN_ON_DEVICES=0-99 chooses those that run over adb, and with DRAWN_DEVICE=ssh:HOST they run on that board.
The oracle always runs on this host, since plain CTest cannot run an ARM program that a script starts.
"""

import os
import re
import shutil
import stat
import subprocess

import pytest

from support.cli import Checkout, need
from support.drawn_suites import Suite, overlap
from support.probes import PROJECTS
from support.sources import git

SOURCES = ("CMakeLists.txt", "objects", "scripts", "templates", "data", "quiet")
CTEST_VERDICTS = {"Passed": "passed", "Failed": "failed", "Not Run": "not_run"}
LONG_AGO = 1_600_000_000
# The oracle's build only links, so CMake need not examine the compiler.
KNOWN_COMPILER = ("-DCMAKE_C_COMPILER_FORCED=ON", "-DCMAKE_C_COMPILER_ID_RUN=ON")


def seeds(variable, default):
    first, _, last = os.environ.get(variable, default).partition("-")
    return range(int(first), int(last or first) + 1)


def run(*command, cwd=None, codes=(0,)):
    env = {name: value for name, value in os.environ.items() if not name.startswith("CTEST_")}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert result.returncode in codes, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A folder with the interpreter's objects, and the program for this host."""
    need("cmake", "ninja", "git", "gcc", "aarch64-linux-gnu-gcc", "qemu-aarch64", "strace")
    folder = tmp_path_factory.mktemp("interpreter")
    (folder / "objects").mkdir()
    for compiler, name in (("gcc", "host.o"), ("aarch64-linux-gnu-gcc", "arm.o")):
        run(compiler, "-O1", "-c", PROJECTS / "drawn/interpreter.c", "-o", folder / "objects" / name)
    run("gcc", folder / "objects/host.o", "-o", folder / "interpreter")
    return folder


def snapshot(root):
    """Return the content, mode and mtime of each source."""
    found = {}
    pending = [root / name for name in SOURCES if (root / name).exists()]
    while pending:
        path = pending.pop()
        status = path.lstat()
        if path.is_symlink():
            content = os.readlink(path)
        elif path.is_dir():
            content = None
            pending += path.iterdir()
        else:
            content = path.read_bytes()
        found[str(path.relative_to(root))] = (content, stat.filemode(status.st_mode), status.st_mtime_ns)
    return found


def ask_ctest(root, copy, selection):
    """Return the verdicts and output of serial CTest in a clean build of a copy of the sources."""
    shutil.rmtree(copy, ignore_errors=True)
    copy.mkdir()
    run("cp", "-a", *(name for name in SOURCES if (root / name).exists()), copy, cwd=root)
    run("cmake", "-G", "Ninja", "-B", "build", *KNOWN_COMPILER, cwd=copy)
    run("ninja", cwd=copy / "build")
    flags = ["-R", f"^({'|'.join(selection)})$"] if selection else []
    output = run("ctest", "--output-on-failure", *flags, cwd=copy / "build", codes=(0, 8))
    lines = re.findall(r"Test +#\d+: (\w+) \.+[ *]+(.+?) +[\d.]+ sec", output)
    assert lines, output
    return {name: CTEST_VERDICTS[word] for name, word in lines}, output


class Trial:
    """A drawn suite, and a checkout that lives through its runs and edits."""

    def __init__(self, folder, seed, compiled, device=None):
        self.flags = [f"--device={device}"] if device else []
        self.folder, self.root = folder, folder / "project"
        self.verb = "test_arm" if seed % 4 == 3 or device else "test_server"
        self.suite = Suite(seed, compiled / "interpreter", folder / "rehearsal")
        self.checkout = Checkout(self.root, env={"CTEST_PARALLEL_LEVEL": "3"})
        self.written = {}
        self.last_question = self.last_answer = None
        shutil.copytree(compiled / "objects", self.root / "objects")
        self.suite.lay_out(self.root, ("data", "quiet"))
        self.save()
        for name, (_, mode, _) in sorted(snapshot(self.root).items()):
            if name.startswith("data/") and mode.startswith("-"):
                (self.root / name).chmod(self.suite.random.choice([0o644, 0o600, 0o755]))
            os.utime(self.root / name, (LONG_AGO, LONG_AGO), follow_symlinks=False)
        tracked = self.suite.chance(0.5)
        if tracked:
            git(self.root, "init")
            git(self.root, "add", ".")
            git(self.root, "commit", "-m", "first")
        self.story = [f"seed {seed}: {self.verb}, {'in' if tracked else 'without'} git", str(self.suite)]

    def save(self):
        files = self.suite.project_files()
        for name in self.written.keys() - files.keys():
            (self.root / name).unlink()
        self.checkout.write({name: text for name, text in files.items() if text != self.written.get(name)})
        self.written = files

    def edit(self):
        """Edit the suite, and return the tests to select, if any."""
        self.story += [f"edit: {self.suite.edit(self.root)}", str(self.suite)]
        self.save()
        if self.suite.chance(0.7):
            return []
        return sorted(test.name for test in self.suite.random.sample(self.suite.tests, self.suite.random.randint(1, 3)))

    def check_a_run(self, title, selection=()):
        before = snapshot(self.root)
        if (before, selection) != self.last_question:
            self.last_question = (before, selection)
            self.last_answer = ask_ctest(self.root, self.folder / "clean", selection)
        wanted, ctest_output = self.last_answer
        flags = [f"--test_name={','.join(selection)}"] if selection else []
        data = {name: content for name, (content, _, _) in sorted(before.items()) if name.startswith("data/")}
        self.story += [" ".join([title, *flags]), f"  sources: {data}", f"  ctest: {wanted}"]

        outcome = self.checkout.doit(self.verb, *self.flags, *flags, code=None)
        outputs = f"{outcome.output}\nCTest said:\n{ctest_output}"
        self.story += [f"  doit:  { {name: outcome.verdicts.get(name) for name in wanted} }"]
        self.story += [f"  not cached: {sorted(outcome.tests_run)}"]
        assert outcome.verdicts == wanted, f"{title} has other verdicts than CTest\n{outputs}"
        assert outcome.code == int(set(wanted.values()) != {"passed"}), f"{title} has a wrong exit code\n{outputs}"

        after, may_stay = snapshot(self.root), self.suite.changed_by_scripts()
        changes = {
            name: (before.get(name), after.get(name))
            for name in before.keys() | after.keys()
            if before.get(name) != after.get(name) and not overlap([name], may_stay)
        }
        assert not changes, f"{title} left the sources changed\n{outcome.output}"
        return outcome


@pytest.mark.parametrize("seed", seeds("DRAWN_SUITES", "0-7"))
def test_a_drawn_suite_gets_ctests_verdicts(tmp_path, compiled, seed):
    check(Trial(tmp_path, seed, compiled))


@pytest.mark.parametrize("seed", seeds("DRAWN_ON_DEVICES", "8-11"))
def test_a_drawn_suite_gets_ctests_verdicts_on_a_device(tmp_path, compiled, seed, request):
    check(Trial(tmp_path, seed, compiled, os.environ.get("DRAWN_DEVICE") or request.getfixturevalue("phone").spec))


def check(trial):
    try:
        first = trial.check_a_run("the first run")
        second = trial.check_a_run("the second run")
        loners = {test.name for test in trial.suite.tests if trial.suite.shares_nothing(test)}
        if trial.flags:  # nothing shows what a static program reads there, so all that it is given counts
            loners -= trial.suite.near_static_programs()
        lost = {name for name in loners & second.tests_run if first.verdicts[name] == "passed"}
        assert not lost, f"the second run did not keep a pass that shares nothing\n{second.output}"
        trial.check_a_run("the run after the edit", trial.edit())
    except Exception as error:
        error.add_note("\n".join(trial.story))
        raise
