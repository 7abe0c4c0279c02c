"""A user's task whose `file_dep` belongs to a variant that no flag or setting names."""

import json

import pytest

from support.cli import need
from support.tiny import tiny


def copying(tmp_path, path, toml=""):
    project = tiny(tmp_path / "project", {"doit-cross.toml": toml})
    with (project.root / "dodo.py").open("a") as dodo:
        dodo.write(f"\ndef task_mine():\n    return {{'actions': ['cp {path} copy'], 'file_dep': ['{path}']}}\n")
    return project


@pytest.mark.parametrize(
    ("path", "toml", "step"),
    [
        ("build/armlinux.armv7hf.gcc/libanswer.so", "", "ninja:armlinux.armv7hf.gcc"),
        ("out/armv7hf/libanswer.so", 'cmake.build_dir = "out/{abi}"', "ninja:armlinux.armv7hf.gcc"),
        ("build/host.ubsan/libanswer.so", "", "ninja:host.ubsan"),
        ("build/host-release/libanswer.so", "", "ninja:host-release"),
        ("dist/tiny-1.0-host.tar.gz", "", "publish:host"),
    ],
)
def test_the_file_is_built_and_rebuilt(tmp_path, path, toml, step):
    need("arm-linux-gnueabihf-gcc")
    project = copying(tmp_path, path, toml)
    assert {step, "mine"} <= project.doit("mine").ran
    first = (project.root / "copy").read_bytes()
    project.edit("answer.h", "42", "43")
    assert {step, "mine"} <= project.doit("mine").ran
    assert (project.root / "copy").read_bytes() != first


def test_a_file_of_another_preset_is_refused(tmp_path):
    project = copying(tmp_path, "build/host@small/libanswer.so")
    project.write({"CMakePresets.json": json.dumps({"version": 3, "configurePresets": [{"name": "small"}]})})
    assert "ninja:host@small" in project.doit("mine", "--preset=small").ran
    assert "such as --preset" in project.doit("mine", code=3).output
    project.doit("clean", with_summary=False)
