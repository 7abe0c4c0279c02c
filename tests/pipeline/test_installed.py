"""Installed as users would, and used on a CMake project elsewhere with no edit."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from support.cli import REPOSITORY, need
from support.tiny import FILES

SHIPPED = ("tasks", "plugins", "pyproject.toml", "README.md", ".gitignore")


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    need("git", "cmake", "ninja", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    folder = tmp_path_factory.mktemp("repository")
    for name in SHIPPED:
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, folder / name)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        run("git", *words, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_then_test_arm(repository, tmp_path, source):
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir")
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    what = f"git+file://{repository}"
    if source == "wheel":
        run(*pip, "wheel", *offline, "-w", tmp_path, repository)
        what = next(tmp_path.glob("*.whl"))
        # The preload library and the device agent are compiled on the user's machine.
        for folder in ("doit_cross/observe/preload", "doit_cross/devices/agent"):
            sources = {f"{folder}/{path.name}" for path in (REPOSITORY / "tasks" / folder).glob("*.[ch]")}
            assert {name[-2:] for name in sources} == {".c", ".h"}
            with zipfile.ZipFile(what) as wheel:
                assert sources <= set(wheel.namelist())
    # A path file lends the new environment this one's libraries. This one's own path files, and so our
    # editable sources, stay out of it.
    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = environment / "bin/python"
    run(python, *pip[1:], "install", *offline, "--ignore-installed", what)
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {
        "doit_cross",
        "doit_cross_plugins",
        "libraries.pth",
    }
    assert run(python, "-c", "import doit_cross; print(doit_cross.__file__)").startswith(str(packages))

    project = tmp_path / "project"
    project.mkdir()
    for name, text in FILES.items():
        (project / name).write_text(text)
    run(environment / "bin/doit-cross", "init", cwd=project)
    assert "3 passed" in run(python, "-m", "doit", "test_arm", cwd=project)
    (project / "doit-cross.toml").write_text('profile = "paddle-lite"')
    assert "-DWITH_LITE=ON" in run(python, "-m", "doit", "cmake_x86", "--dry-run", cwd=project)
