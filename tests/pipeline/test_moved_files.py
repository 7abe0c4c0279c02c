"""A user's file that a command moves is still the user's."""

import pytest

from support.cli import Checkout, need

MOVES = {
    "renamed": "mv $FROM $TO",
    "twice": "mv $FROM $TO.tmp; mv $TO.tmp $TO",
    "over a new file": ": >$TO; mv $FROM $TO",
    "linked": "ln $FROM $TO; rm $FROM",
}


def texts(project):
    return [path.read_bytes() for path in project.root.rglob("*") if path.is_file()]


@pytest.mark.parametrize("place", [".", ".."])
@pytest.mark.parametrize("move", MOVES)
def test_clean_leaves_what_a_rule_moved_into_the_build_folder(tmp_path, move, place):
    need("cmake", "ninja", "gcc")
    files = {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(moving NONE)
            add_custom_target(it ALL sh ../../run.sh)
        """,
        "run.sh": f"FROM=../../{place}/notes TO=notes; {MOVES[move]}; echo made >made",
        f"{place}/notes": "my only copy",
    }
    project = Checkout(tmp_path / "project", files)
    project.doit("build", "--arm_os=host")
    project.doit("clean", with_summary=False)
    assert b"my only copy" in texts(project)
    assert not (project.root / "build/host/made").exists()


def test_clean_leaves_what_a_generator_moved_among_its_outputs(tmp_path):
    need("gcc")
    toml = '[gen_code.x]\ncommand = ["sh", "-c", "mkdir gen; mv notes gen; echo made >gen/made"]\noutputs = "gen"'
    project = Checkout(tmp_path / "project", {"doit-cross.toml": toml, "notes": "my only copy"})
    project.doit("gen_code")
    project.doit("clean", with_summary=False)
    assert b"my only copy" in texts(project)
    assert not (project.root / "gen/made").exists()
