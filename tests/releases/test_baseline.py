"""`doit publish --baseline`, with a revision and with a file."""

import shutil
import subprocess

import pytest

from support.cli import Checkout, need
from support.releases import PROJECT

V = "armlinux.armv8.gcc"
OLD, NEW = (f"net-{version}-{V}.tar.gz" for version in ("1.2.3", "1.3.0"))
CONFIG = 'cmake.defines.CMAKE_BUILD_TYPE = "Release"\nupload.to = "uploaded"\n'
LEGACY = "int legacy(void) { return 1; }\n"


def commit(project):
    for words in (["init"], ["add", "."], ["commit", "-m", "A release"]):
        subprocess.run(["git", *words], cwd=project.root, check=True, capture_output=True)


@pytest.fixture
def project(tmp_path):
    need("git", "cmake", "ninja", "aarch64-linux-gnu-gcc")
    files = {"net.c": PROJECT["net.c"] + LEGACY, "doit-cross.toml": CONFIG, ".gitignore": "build/\nuploaded/\n"}
    return Checkout(tmp_path / "net", PROJECT | files)


def findings(outcome):
    return [(each["rule"], each["file"].partition("/")[2]) for each in outcome.summary["findings"]]


def test_a_revision_that_fails_todays_audit_still_stops_the_upload_of_a_broken_abi(project, tmp_path):
    project.write({"doit-cross.toml": f'{CONFIG}audit.max_size = {{ "tool" = "1 B" }}'})
    commit(project)
    project.write({"doit-cross.toml": CONFIG})
    project.edit("net.c", LEGACY, "int modern(void) { return 1; }\n")
    project.edit("CMakeLists.txt", "1.2.3", "1.3.0")
    commit(project)
    planned = project.doit("publish", "--baseline=HEAD~", "--dry-run")
    assert f"publish:{V}" in planned.steps[f"publish:{V}"]["commands"][-1]
    assert "is no git revision" in project.doit("publish", "--baseline=v9", code=3).output
    assert "no effect" not in planned.output and not (project.root / "build").exists()

    project.doit("publish")
    assert (project.root / "dist" / NEW).exists()
    failed = project.doit("upload", "--baseline=HEAD~", f"--report={tmp_path}/page.html", code=1)
    assert findings(failed) == [("abi", "lib/libnet.so.1.3.0")]
    assert "- legacy" in failed.output and "+ modern" in (tmp_path / "page.html").read_text()
    assert "-- Installing" not in failed.output
    assert not (project.root / "uploaded").exists() and not list(project.root.glob("dist/net-*"))

    waiver = 'audit.waive = [{ rule = "abi", file = "libnet.so*", package = "net-1.3.0-*", reason = "unused" }]'
    project.write({"doit-cross.local.toml": waiver})
    accepted, again = (project.doit("publish", "--baseline=HEAD~") for _ in range(2))
    assert "exports legacy" in (project.root / f"dist/net-1.3.0-{V}.manifest.json").read_text()
    assert again.ran == set() and again.summary["comparisons"] == accepted.summary["comparisons"]
    (comparison,) = again.summary["comparisons"]
    lost = {each["file"]: [export["symbol"] for export in each["removed"]] for each in comparison["files"]}
    assert lost["lib/libnet.so.1.3.0"] == lost["lib/libnet_static.a"] == ["legacy"]


def test_a_baseline_in_dist_is_never_lost(project, tmp_path):
    project.doit("publish")
    baseline = project.root / "dist" / OLD
    released, flag = baseline.read_bytes(), f"--baseline=dist/{OLD}"
    assert "cannot be the baseline" in project.doit("publish", "--baseline=dist", code=3).output
    shutil.copytree(project.root / "dist", tmp_path / "released")
    project.edit("net.c", LEGACY, "")
    assert findings(project.doit("publish", flag, code=1)) == [("abi", "lib/libnet.so.1.2.3")]
    assert baseline.read_bytes() == released and not list(project.root.glob("dist/*.json"))

    project.write({"net.c": f"{PROJECT['net.c']}{LEGACY}char table[200000] = {{1}};"})
    project.write({"doit-cross.local.toml": "audit.max_growth_percent = 50"})
    grown = project.doit("publish", f"--baseline={tmp_path}/released", code=1)
    assert sorted(findings(grown)) == [("size", "lib/libnet.so.1.2.3"), ("size", "lib/libnet_static.a")]
    project.write({"doit-cross.local.toml": ""})
    project.doit("publish", flag)
    assert baseline.read_bytes() != released
    assert [path.read_bytes() for path in project.root.glob(".doit-cross-saved/*.saved")] == [released]
