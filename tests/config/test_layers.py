"""Layers, `[when]` and placeholders."""

import io

import pytest

from doit_cross.config import layers
from doit_cross.config.project import Project
from doit_cross.model.errors import UsageError
from doit_cross.model.options import Options
from doit_cross.model.variant import Variant
from doit_cross.reports.console import open_console
from doit_cross.state.session import Session

PHONE, BOARD = Variant("android", "armv7", "clang"), Variant("armlinux", "armv8", "gcc")


@pytest.fixture
def settings_for(tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "PROFILES", tmp_path / "profiles")
    (tmp_path / "profiles").mkdir()

    def settle(variant, project, profile="", local="", flags=None):
        (tmp_path / "profiles/engine.toml").write_text(profile)
        (tmp_path / "doit-cross.toml").write_text(project)
        (tmp_path / "doit-cross.local.toml").write_text(local)
        session = Session(tmp_path, Options(), open_console(tmp_path, io.StringIO()))
        return Project(tmp_path).settings_for(variant, session.machine, flags or {})

    return settle


def test_each_layer_wins_over_the_one_before(settings_for):
    cmake = settings_for(
        PHONE,
        profile="cmake.targets = ['a', 'b']\nwhen.android.cmake.defines = { A = 1, B = 1, C = 1, D = 1 }",
        project="profile = 'engine'\ncmake.targets = 'c'\ncmake.defines = { B = 2, C = 2, D = 2 }",
        local="cmake.defines = { C = 3, D = 3 }",
        flags={"D": "4"},
    ).cmake
    assert (cmake.defines, cmake.targets) == ({"A": "1", "B": "2", "C": "3", "D": "4"}, ("c",))


def test_a_misspelt_profile_names_the_nearest(settings_for):
    with pytest.raises(UsageError, match=r"doit-cross.toml, line 1: unknown profile engin\n.*did you mean engine"):
        settings_for(PHONE, "profile = 'engin'")


@pytest.mark.parametrize(
    ("selector", "matched"),
    [("android", [PHONE]), ("!android", [BOARD]), ("armv7|armv8", [PHONE, BOARD]), ("android.gcc", [])],
)
def test_a_selector_picks_variants(settings_for, selector, matched):
    text = f'[when."{selector}".cmake.defines]\nX = true'
    assert [variant for variant in (PHONE, BOARD) if settings_for(variant, text).cmake.defines] == matched


def test_placeholders_are_filled_in_and_other_braces_stay(settings_for, tmp_path, monkeypatch):
    monkeypatch.setenv("DDK", "/opt/ddk")
    text = "vars.lib = '{env:DDK}/{ndk_abi}'\ncmake.defines = { A = '{var:lib}', B = '{build}/x', C = '${root} {a}' }"
    assert settings_for(PHONE, text).cmake.defines == {
        "A": "/opt/ddk/armeabi-v7a",
        "B": f"{tmp_path}/build/android.armv7.clang/x",
        "C": "${root} {a}",
    }


@pytest.mark.parametrize(("value", "problem"), [("{var:loop}", "stands for itself"), ("{var:lop}", "mean loop")])
def test_a_broken_variable_is_named(settings_for, value, problem):
    with pytest.raises(UsageError, match=problem):
        settings_for(PHONE, f"vars.loop = '{{var:loop}}'\ncmake.defines.A = '{value}'")
