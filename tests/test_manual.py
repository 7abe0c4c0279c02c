"""The manual says what the product does."""

import os
import re
import subprocess

import pytest

from doit_cross.config.settings import Settings
from doit_cross.engine.flags import FLAGS, flag_name
from doit_cross.plan.verbs import help_lines, known_verbs
from support.cli import BIN, REPOSITORY, need

PAGES = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md"), *REPOSITORY.glob("examples/*/README.md")]
BLOCK = re.compile(r"(?:^`(\S+)`\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def shell(command, folder):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


@pytest.mark.parametrize(("page", "fewest"), [("tutorial", 10), ("dependencies", 10), ("own-tasks", 4)])
def test_a_page_of_commands_goes_as_written(tmp_path, tmp_path_factory, monkeypatch, page, fewest):
    need("cmake", "ninja", "gcc", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    monkeypatch.setenv("CONAN_HOME", str(tmp_path_factory.mktemp("conan")))
    commands = 0
    for file, language, text in BLOCK.findall((REPOSITORY / f"docs/{page}.md").read_text()):
        if file:
            (tmp_path / file).parent.mkdir(exist_ok=True)
            (tmp_path / file).write_text(text)
        for command, expected in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", text if language == "console" else ""):
            parts = [part.strip() for line in expected.splitlines() for part in line.split("...")]
            output = shell(command, tmp_path)
            assert re.search(".*".join(map(re.escape, filter(None, parts))), output, re.DOTALL), f"{command}\n{output}"
            commands += 1
    assert commands >= fewest


def test_the_readmes_commands_for_a_project_are_understood(tmp_path):
    commands = BLOCK.findall((REPOSITORY / "README.md").read_text())[1][2].splitlines()
    assert "wrote dodo.py" in shell(commands[0], tmp_path)
    for command in commands[1:]:
        assert "cmake:" in shell(command.replace("doit ", "doit --dry-run ", 1), tmp_path)


def test_every_verb_and_flag_is_documented():
    page = (REPOSITORY / "docs/verbs.md").read_text()
    assert [verb for verb in help_lines(Settings(), known_verbs(Settings())) if f"`{verb}`" not in page] == []
    assert re.findall(r"(?m)^\| `(--[\w-]+).*?` \| (.*) \|$", page)[: len(FLAGS)] == [
        (flag_name(name), flag.help) for name, flag in FLAGS.items()
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}, anchor
