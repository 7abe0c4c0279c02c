"""Builds the preloaded library, and runs programs under it with a log and a stand-in for the journal."""

import contextlib
import functools
import os
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from support.cli import need

SOURCES = Path(__file__).parents[2] / "tasks/doit_cross/observe/preload"
FLAGS = ["-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-delete-null-pointer-checks", "-w"]
JOB = "0" * 16
TRACE = 'log=${0%/*}/$1.strace\nshift\nexec strace -DD -f -qq -e trace=%file -o "$log" "$@"\n'
HEADERS = """
    arpa/inet.h dirent.h dlfcn.h errno.h fcntl.h ftw.h glob.h mqueue.h netdb.h pthread.h semaphore.h signal.h spawn.h
    stdio.h stdlib.h string.h sys/mman.h sys/resource.h sys/shm.h sys/socket.h sys/stat.h sys/syscall.h sys/time.h
    sys/un.h sys/wait.h unistd.h
"""
PRELUDE = (
    "#define _GNU_SOURCE\n"
    + "".join(f"#include <{name}>\n" for name in HEADERS.split())
    + '#define CHECK(condition) if (!(condition)) perror("failed: " #condition), _exit(1)\n'
)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")

    @functools.cache
    def built(compiler="gcc", place="HOST"):
        need(compiler)
        path = folder / f"{compiler}-{place}.so"
        subprocess.run([compiler, *FLAGS, f"-D{place}", "-o", path, *SOURCES.glob("*.c"), "-ldl"], check=True)
        return str(path)

    return built


class Journal:
    """Notes each question, with what the file held at that time."""

    def __init__(self, path):
        self.questions, self.contents, self.answer = [], {}, b"y"
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(str(path))
        self.listener.listen()
        self.thread = threading.Thread(target=self._serve)
        self.thread.start()

    def _serve(self):
        with contextlib.suppress(OSError):  # the listener was shut down
            while True:
                with self.listener.accept()[0] as connection:
                    token, how, path, second = connection.recv(1 << 16).decode().split("\0")
                    self.questions.append((token, how, path, second))
                    if os.path.isfile(path):
                        self.contents.setdefault(os.path.basename(path), Path(path).read_bytes())
                    if self.answer:
                        connection.send(self.answer)

    def close(self):
        if self.thread.is_alive():
            self.listener.shutdown(socket.SHUT_RDWR)
            self.thread.join()
        self.listener.close()


class Watch:
    """One watched test. It runs in `folder`, which events and questions name as "."."""

    def __init__(self, top, library):
        self.folder, self.logs, self.programs = top / "project", top / "logs", top / "programs"
        for folder in (self.folder, self.logs, self.programs):
            folder.mkdir()
        for name, text in {JOB: "", ".complete": "", ".trace": TRACE}.items():
            (self.logs / name).write_text(text)
        self.socket = top / "s"
        self.journal = Journal(self.socket)
        self.library = library
        self.env = {
            "PATH": "/usr/bin:/bin",
            "DOIT_CROSS_WATCH": str(self.logs),
            "DOIT_CROSS_WATCH_JOB": JOB,
            "DOIT_CROSS_JOURNAL": f"token:{self.socket}",
        }

    def write(self, **files):
        for name, text in files.items():
            (self.folder / name).write_text(text)

    def compile(self, source, *flags, name="program", compiler="gcc"):
        need(compiler)
        path = self.programs / name
        command = [compiler, "-w", "-o", path, "-x", "c", "-", "-x", "none", *flags, "-pthread", "-ldl", "-lrt"]
        subprocess.run(command, input=PRELUDE + source, text=True, check=True)
        return str(path)

    def main(self, body, *flags, **options):
        return self.compile(f"int main(int argc, char **argv) {{ {body}; return 0; }}", *flags, **options)

    def start(self, argv, env, code=0):
        done = subprocess.run(
            argv, cwd=self.folder, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False
        )
        assert code is None or done.returncode == code, done.stdout + done.stderr
        return done

    def run(self, *argv, code=0, **env):
        return self.start(["/usr/bin/nice", "-n0", *argv], self.env | {"LD_PRELOAD": self.library()} | env, code)

    def run_unwatched(self, *argv, code=0):
        return self.start(["/usr/bin/nice", "-n0", *argv], {"PATH": self.env["PATH"]}, code)

    def run_guest(self, compiler, *argv, code=0, **env):
        triple = compiler.removesuffix("-gcc")
        qemu = f"qemu-{triple.partition('-')[0]}"
        need(qemu)
        preload = f"LD_PRELOAD={self.library(compiler, 'UNDER_QEMU')}"
        return self.start([qemu, "-L", f"/usr/{triple}", "-E", preload, *argv], self.env | env, code)

    def log(self):
        return (self.logs / JOB).read_bytes().decode().replace(str(self.folder), ".").split("\0")[:-1]

    def events(self, letters):
        return [event for event in self.log() if event[0] in letters]

    def in_project(self):
        """Return the events for the project's files and for new links, as "Wname Rname"."""
        events = (event for event in self.log() if event[1:3] == "./" or event[1:] == "." or event[0] == "Y")
        return " ".join(event[0] + event[1:].removeprefix("./") for event in events)

    def asked(self):
        """Return the journal's questions, as "fname mold>new"."""
        assert {token for token, *_ in self.journal.questions} <= {"token"}
        texts = (how + path + (second and f">{second}") for _, how, path, second in self.journal.questions)
        return " ".join(texts).replace(f"{self.folder}/", "")

    @property
    def is_complete(self):
        return (self.logs / ".complete").exists()


@pytest.fixture
def watch(tmp_path_factory, library):
    watch = Watch(tmp_path_factory.mktemp("w").resolve(), library)  # short enough for a socket's path
    yield watch
    watch.journal.close()
