"""We delete only what is provably ours."""

import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from doit_cross.model.errors import Unavailable
from doit_cross.model.options import Options
from doit_cross.state.ownership import NOT_MADE, SAVED_FOLDER, clean, protecting, remove_if_ours, snapshot
from doit_cross.state.session import Session
from support.cli import need


def git(folder, *words):
    need("git")
    settings = ["-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", *settings, *words], cwd=folder, check=True, capture_output=True)


def write(folder, *names, text="made"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def repository(folder, *names):
    write(folder, *names)
    for words in (["init"], ["add", "--force", *names], ["commit", "-m", "first"]):
        git(folder, *words)
    return folder


def session_in(root):
    notes = []
    return Session(root, Options(), SimpleNamespace(note=notes.append, notes=notes))


def saved(root):
    return sorted(path.read_text() for path in (root / SAVED_FOLDER).glob("*.saved"))


def remove_two(root, **options):
    """Offer out/kept and a new out/gone for removal, and return the claims on those that are left."""
    write(root, "out/gone")
    session = session_in(root)
    made = snapshot(session, [root / "out/kept", root / "out/gone"])
    left = remove_if_ours(session, made, [root / "out"], **options)
    assert {path for path in made if Path(path).exists()} == left.keys()
    return {Path(path).name: claim for path, claim in left.items()}


def plain_clone(folder):
    return repository(folder / "a prøject", "out/kept")


def worktree(folder):
    git(plain_clone(folder), "worktree", "add", folder / "second")
    return folder / "second"


def subfolder(folder):
    return repository(folder / "top", "inner/out/kept") / "inner"


def link_to_the_project(folder):
    (folder / "link").symlink_to(subfolder(folder))
    return folder / "link"


def submodule(folder):
    top = repository(folder / "top", "readme")
    git(top, "submodule", "add", plain_clone(folder), "inner")
    return top / "inner"


def output_is_a_submodule(folder):
    top = repository(folder / "top", "readme")
    git(top, "submodule", "add", repository(folder / "library", "kept"), "out")
    return top


def output_is_a_clone(folder):
    return repository(folder / "top/out", "kept").parent


def staged_only(folder):
    top = repository(folder / "top", "readme")
    write(top, "out/kept")
    git(top, "add", "out/kept")
    return top


@pytest.mark.parametrize("set_aside", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        plain_clone,
        worktree,
        subfolder,
        link_to_the_project,
        submodule,
        output_is_a_submodule,
        output_is_a_clone,
        staged_only,
    ],
)
def test_a_tracked_file_stays(tmp_path, layout, set_aside):
    assert remove_two(layout(tmp_path), set_aside=set_aside) == {"kept": "tracked"}


def test_a_submodule_below_an_output_stays(tmp_path):
    top = repository(tmp_path / "top", "readme")
    git(top, "submodule", "add", repository(tmp_path / "library", "file"), "out/library")
    session = session_in(top)
    assert clean(session, snapshot(session, [top / "out"]), [top / "out"], dry_run=False) == []
    assert (top / "out/library/file").exists()


def test_the_variables_of_a_git_hook_do_not_mislead(tmp_path, monkeypatch):
    root, other = plain_clone(tmp_path), repository(tmp_path / "other", "out/gone")
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    assert remove_two(root) == {"kept": "tracked"}


def test_without_git_only_a_folder_that_ignores_everything_is_emptied(tmp_path, monkeypatch):
    root = plain_clone(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "nowhere"))
    assert remove_two(root) == {"kept": "tracked", "gone": "tracked"}
    write(root, "out/.gitignore", text="*\n")
    (root / "out/kept").unlink()
    assert remove_two(root) == {}


@pytest.mark.parametrize("is_link", [False, True])
def test_a_clone_that_the_build_made_goes(tmp_path, is_link):
    root = plain_clone(tmp_path)
    if is_link:
        (tmp_path / "disk").mkdir()
        (root / "build").symlink_to(tmp_path / "disk")
    clone = repository(root / "build/_deps", "file")
    session = session_in(root)
    assert remove_if_ours(session, snapshot(session, [clone]), [root / "build"]) == {}
    assert list((root / "build").iterdir()) == []


def test_nothing_is_removed_through_a_link_into_the_sources(tmp_path):
    write(tmp_path, "data/file", "build/data/file")
    session = session_in(tmp_path)
    made = snapshot(session, [tmp_path / "build/data"])
    shutil.rmtree(tmp_path / "build/data")
    (tmp_path / "build/data").symlink_to(tmp_path / "data")
    remove_if_ours(session, made, [tmp_path / "build"], set_aside=True)
    assert (tmp_path / "data/file").exists()


@pytest.fixture
def mixed(tmp_path):
    write(tmp_path, "out/all/ours", "out/ours", "out/edited", "out/unknown", "elsewhere")
    session = session_in(tmp_path)
    made = snapshot(session, [tmp_path / "out", tmp_path / "elsewhere"]) | {f"{tmp_path}/out/unknown": NOT_MADE}
    write(tmp_path, "out/edited", text="by hand")
    return session, made, [tmp_path / "out"]


def test_clean_names_what_it_leaves_and_a_dry_run_agrees(tmp_path, mixed):
    going = [tmp_path / "out/all", tmp_path / "out/ours"]
    assert clean(*mixed, dry_run=True) == going and all(path.exists() for path in going)
    assert [note.split(":")[0] for note in mixed[0].console.notes] == [
        "left out/edited",
        "left out/unknown",
        "left elsewhere",
    ]
    assert clean(*mixed, dry_run=False) == going
    assert {path.name for path in tmp_path.rglob("*")} == {"out", "edited", "unknown", "elsewhere"}


def test_what_is_set_aside_is_saved(tmp_path, mixed):
    assert remove_if_ours(*mixed, set_aside=True) == {f"{tmp_path}/elsewhere": "undeclared"}
    assert saved(tmp_path) == ["by hand", "made"] and not (tmp_path / "out").exists()


@pytest.mark.parametrize("hidden_by", [None, "--assume-unchanged", "--skip-worktree"])
def test_an_overwritten_hand_edit_is_put_back(tmp_path, hidden_by):
    root = repository(tmp_path, "file")
    session = session_in(root)
    made = snapshot(session, [root / "file"])
    if hidden_by:
        git(root, "update-index", hidden_by, "file")
    write(root, "file", text="by hand")
    with pytest.raises(Unavailable, match="file was edited"), protecting(session, made):
        write(root, "file", text="made again")
    assert (root / "file").read_text() == "by hand"
    assert saved(root) == ["made again"]  # it may as well be a second edit


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_hand_edit_is_not_put_back_through_a_link(tmp_path, link):
    write(tmp_path, "file", "other")
    session = session_in(tmp_path)
    made = snapshot(session, [tmp_path / "file"])
    write(tmp_path, "file", text="by hand")
    with pytest.raises(Unavailable, match="file was edited"), protecting(session, made):
        (tmp_path / "file").unlink()
        link(tmp_path / "file", tmp_path / "other")
    assert [(tmp_path / name).read_text() for name in ("file", "other")] == ["by hand", "made"]


def test_an_unknown_file_is_saved_only_if_it_is_overwritten_and_git_lacks_it(tmp_path):
    root = repository(tmp_path, "committed")
    write(root, "overwritten", "untouched", text="mine")
    with protecting(
        session_in(root), {f"{root}/{name}": NOT_MADE for name in ("committed", "overwritten", "untouched")}
    ):
        write(root, "committed", "overwritten", text="made again")
    assert saved(root) == ["mine"]
