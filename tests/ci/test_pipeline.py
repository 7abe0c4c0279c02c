"""The GitHub example, played from its own text. Each job has its own checkout, home, user id and PATH."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys

import yaml

from support.cli import BIN, REPOSITORY, need
from support.devices import adb_server, start_phone  # noqa: F401
from support.servers import reserved_port, results_store

JOBS = yaml.safe_load((REPOSITORY / "docs/pipelines/github.yml").read_text())["jobs"]
TESTS = ["conv", "fc", "pool", "relu", "softmax"]
PROJECT = {
    ".gitignore": ".doit*\n__pycache__\nbuild\ndist\ndoit-cross.local.toml\n",
    "CMakeLists.txt": f"""
        cmake_minimum_required(VERSION 3.20)
        project(net VERSION 1.0 LANGUAGES C)
        enable_testing()
        foreach(name {" ".join(TESTS)})
          add_executable(${{name}} ${{name}}.c)
          add_test(NAME ${{name}} COMMAND ${{name}} ${{CMAKE_SOURCE_DIR}}/weights.txt)
        endforeach()
        install(TARGETS conv)
    """,
    "weights.txt": "1\n",
    "doit-cross.toml": """
        upload.to = "../../shelf"
        jobs.pack.steps = [{ verbs = ["pack_tests"] }]
        jobs.packages.steps = [{ verbs = ["publish"] }]
        [jobs.tests]
        steps = [{ verbs = ["test_arm"], device = ["adb"] }]
        needs = ["pack"]
        shards = 2
    """,
} | {f"{name}.c": '#include <stdio.h>\nint main(int n, char** v) { return !fopen(v[1], "r"); }\n' for name in TESTS}
NO_TOOLCHAIN = ("adb", "git", "env", "xargs", "mkdir")


class Service:
    """Does what the CI service does: it checks out, moves artifacts and fills in expressions."""

    def __init__(self, repository, folder):
        self.repository, self.folder, self.numbers = repository, folder, itertools.count(1)
        self.artifacts, self.outputs = {}, {}

    def matrix(self, stage):
        return json.loads(self.outputs[stage])["include"]

    def play(self, job, values=None, matrix=None, programs=None, **env):
        """Run a job's steps, except those that install things, and return its checkout."""
        number, values = next(self.numbers), (values or {}) | {f"matrix.{k}": v for k, v in (matrix or {}).items()}
        home = self.folder / f"{job}-{number}"
        root, tools = home / "checkout", home / "bin"
        self.repository.git("clone", ".", root)
        tools.mkdir()
        for program in programs or ():
            (tools / program).symlink_to(shutil.which(program))
        env = os.environ | env | {"HOME": str(home), "GITHUB_OUTPUT": str(home / "outputs")}
        env["PATH"] = f"{tools}:{os.environ['PATH'] if programs is None else ''}".rstrip(":")
        env |= {} if programs is None else {"DOIT_CROSS_CACHE": str(home / "cache")}
        for program in ("doit", "doit-cross"):
            (tools / program).symlink_to(BIN / program)

        def filled(text):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: values[found[1]], str(text))

        for step in JOBS[job]["steps"]:
            action, given = step.get("uses", ""), step.get("with", {})
            if step.get("if") == "matrix.archive" and not matrix["archive"]:
                continue
            if "upload-artifact" in action and (path := root / given["path"]).exists():
                self.artifacts[filled(given["name"])] = path
            elif "download-artifact" in action:
                self._download(filled(given.get("name") or given["pattern"]), root / given["path"])
            elif "doit" in step.get("run", ""):
                user = [shutil.which("unshare"), f"--map-user={1000 + number}", f"--map-group={1000 + number}"]
                own = {name: filled(value) for name, value in step.get("env", {}).items()}
                argv = [*user, shutil.which("bash"), "-e", "-c", step["run"]]
                done = subprocess.run(argv, cwd=root, env=env | own, stdout=sys.stderr, check=False)
                assert done.returncode == 0
        if (home / "outputs").exists():
            self.outputs = dict(line.split("=", 1) for line in (home / "outputs").read_text().splitlines())
        return root

    def _download(self, pattern, folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, path in self.artifacts.items():
            if re.fullmatch(re.escape(pattern).replace(r"\*", ".*"), name):
                shutil.copytree(path, folder, dirs_exist_ok=True) if path.is_dir() else shutil.copy(path, folder)


def test_a_tag_is_released_and_a_pull_request_runs_only_the_test_that_it_edits(repository, start_phone, port, tmp_path):  # noqa: F811
    need("cmake", "ninja", "aarch64-linux-gnu-g++", "unshare")
    phones, service = [start_phone(), start_phone()], Service(repository, tmp_path)

    def pipeline(stores, is_push, jobs):
        service.artifacts.clear()
        service.play(
            "plan", {"github.event.pull_request.base.sha || github.event.before": "HEAD~1"}, None, NO_TOOLCHAIN
        )
        for entry in (entry for entry in service.matrix("build") if entry["job"] in jobs):
            service.play("build", matrix=entry)
        for entry, store, phone in zip(service.matrix("test"), stores, phones, strict=True):
            values = {
                "github.event_name == 'push' && secrets.RESULTS_WRITE_URL || vars.RESULTS_READ_URL": store,
                "github.event_name == 'push'": str(is_push).lower(),
            }
            service.play("test", values, entry, NO_TOOLCHAIN, ANDROID_SERIAL=phone.serial)
        passed = {"needs.build.result == 'success' && needs.test.result == 'success'": "true"}
        tests = json.loads((service.play("merge", passed, None, ()) / "build/reports/summary.json").read_text())[
            "tests"
        ]
        assert sorted((test["name"], test["status"]) for test in tests) == [(name, "passed") for name in TESTS]
        assert {test["device"] for test in tests} == {phone.spec for phone in phones}
        return {test["name"]: test["source"].partition(":")[0] for test in tests}

    with (
        reserved_port() as other_port,
        results_store("redis", port, tmp_path / "redis") as redis,
        results_store("nginx", other_port, tmp_path / "nginx") as nginx,
    ):
        repository.commit(PROJECT)
        assert set(pipeline([redis, nginx], True, ("pack", "packages")).values()) == {""}
        service.play("release", {"secrets.UPLOAD_TOKEN": ""}, None, ["git"])
        assert list(tmp_path.glob("shelf/net-1.0-*.tar.gz"))

        repository.commit({"relu.c": "int main(void) { return 0; }\n"})
        phones.reverse()
        puts = (tmp_path / "nginx/access.log").read_text().count("PUT")
        sources = pipeline([redis, nginx], False, ("pack",))
        assert (sources.pop("relu"), set(sources.values())) == ("", {"redis", "http"})
        assert (tmp_path / "nginx/access.log").read_text().count("PUT") == puts
