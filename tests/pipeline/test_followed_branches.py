"""FetchContent and ExternalProject with a git server, whose branch moves."""

import socket
import subprocess
import time
from pathlib import Path

import pytest

from support.cli import Checkout, need
from support.sources import commit, git

LISTS = {
    "FetchContent": """include(FetchContent)
FetchContent_Declare(part GIT_REPOSITORY {url} {options})
FetchContent_MakeAvailable(part)
configure_file(${{part_SOURCE_DIR}}/value out.txt COPYONLY)""",
    "ExternalProject": """include(ExternalProject)
ExternalProject_Add(part GIT_REPOSITORY {url} {options} CONFIGURE_COMMAND "" BUILD_COMMAND ""
  INSTALL_COMMAND cp <SOURCE_DIR>/value ${{CMAKE_BINARY_DIR}}/out.txt)""",
}
NO_UPDATE = 'GIT_TAG main UPDATE_COMMAND ""'


class GitServer:
    def __init__(self, folder):
        self.repository = folder / "part"
        self.first = commit(self.repository, {"value": "1"}, "v1")
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = free.getsockname()
        self.url = f"git://127.0.0.1:{address[1]}/part"
        daemon = f"{git(folder, '--exec-path')}/git-daemon"
        self._process = subprocess.Popen(
            [daemon, "--listen=127.0.0.1", f"--port={address[1]}", "--export-all", f"--base-path={folder}"]
        )
        while self._process.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(address):
                    break
            time.sleep(0.02)

    def stop(self):
        self._process.terminate()
        self._process.wait()


@pytest.fixture
def server(tmp_path):
    need("cmake", "ninja", "make", "gcc", "git")
    started = GitServer(tmp_path)
    yield started
    started.stop()


def following(tmp_path, server, module, options, generator="Ninja"):
    lists = "cmake_minimum_required(VERSION 3.20)\nproject(following NONE)\n"
    lists += LISTS[module].format(url=server.url, options=options)
    toml = f'[default]\narm_os = "host"\n[cmake]\ngenerator = "{generator}"'
    project = Checkout(tmp_path / "project", {"CMakeLists.txt": lists, "doit-cross.toml": toml})
    assert built(project) == "1"
    return project


def built(project, *flags):
    project.doit("build", *flags)
    return (project.root / "build/host/out.txt").read_text()


def clone_of(project):
    return next(project.root.glob("build/host/**/.git")).parent


@pytest.mark.parametrize("module", LISTS)
@pytest.mark.parametrize(
    ("options", "generator"),
    [("GIT_TAG origin/main", "Ninja"), ("GIT_TAG main GIT_SHALLOW 1", "Unix Makefiles"), (NO_UPDATE, "Ninja")],
)
def test_a_branch_that_moved_is_built(tmp_path, server, module, options, generator):
    project = following(tmp_path, server, module, options, generator)
    for value in "23":
        commit(server.repository, {"value": value})
        assert "the branch main of" in project.doit("why", "build", with_summary=False).output
        assert built(project) == value
    assert "has moved" not in project.doit("build").output
    assert not (project.root / ".doit-cross-saved").exists()


@pytest.mark.parametrize("module", LISTS)
def test_a_server_that_is_gone_is_no_success_unless_offline(tmp_path, server, module):
    project = following(tmp_path, server, module, NO_UPDATE if module == "ExternalProject" else "GIT_TAG main")
    assert not project.doit("build").ran
    commit(server.repository, {"value": "2"})
    assert not project.doit("build", "--offline").ran
    server.stop()
    assert "cannot ask whether the branch main" in project.doit("build", code=2).output
    assert built(project, "--offline") == "1"


@pytest.mark.parametrize("pin", ["tag", "commit"])
def test_a_pinned_clone_needs_no_server(tmp_path, server, pin):
    project = following(tmp_path, server, "FetchContent", f"GIT_TAG {'v1' if pin == 'tag' else server.first}")
    server.stop()
    assert not project.doit("build").ran


@pytest.mark.parametrize("module", LISTS)
def test_work_in_a_clone_is_never_lost(tmp_path, server, module):
    project = following(tmp_path, server, module, NO_UPDATE)
    (clone_of(project) / "notes").write_text("mine")
    commit(server.repository, {"value": "2"})
    assert built(project) == "2"
    assert [path.read_text() for path in project.root.glob(".doit-cross-saved/*.saved")] == ["mine"]

    mine = commit(clone_of(project), {})
    commit(server.repository, {"value": "3"})
    assert built(project) == "3"
    (repository,) = filter(Path.is_dir, project.root.glob(".doit-cross-saved/*.saved"))
    assert git(repository, "--git-dir=.", "rev-parse", "HEAD") == mine


def test_an_outdated_clone_among_the_sources_is_left_and_named(tmp_path, server):
    project = following(tmp_path, server, "ExternalProject", NO_UPDATE + " SOURCE_DIR ${CMAKE_SOURCE_DIR}/part")
    project.write({"part/notes": "mine"})
    commit(server.repository, {"value": "2"})
    assert "CMake did not update that clone" in project.doit("build", code=2).output
    assert (project.root / "part/notes").read_text() == "mine"
