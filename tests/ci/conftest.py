import subprocess

import pytest

from support.cli import Checkout, need
from support.servers import port  # noqa: F401


class Repository(Checkout):
    def git(self, *words):
        return subprocess.run(["git", *words], cwd=self.root, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, files=None, message="work"):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--no-gpg-sign", "-m", message)


@pytest.fixture
def repository(tmp_path):
    need("git")
    repository = Repository(tmp_path / "net", {".gitignore": ".doit*\n__pycache__\nbuild\n", "src/a.c": "int a;\n"})
    repository.git("init", "--initial-branch=main")
    repository.commit()
    return repository
