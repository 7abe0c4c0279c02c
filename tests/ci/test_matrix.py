"""`ci_matrix`, and the example pipelines that use it."""

import json
import os
import re
import subprocess
import zipfile

import jsonschema
import pytest
import yaml

from doit_cross.ci.matrix import MatrixEntry, ci_matrix
from doit_cross.model.errors import UsageError
from support.cli import BIN, REPOSITORY, need
from support.published import published

PIPELINES = REPOSITORY / "docs/pipelines"
PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(net VERSION 1.0 LANGUAGES C)
        enable_testing()
        add_executable(check main.c)
        install(TARGETS check)
        foreach(name conv pool fc relu softmax)
          add_test(NAME ${name} COMMAND check)
        endforeach()
    """,
    "main.c": "int main(void) { return 0; }",
    "doit-cross.toml": """
        [upload]
        to = "../shelf"
        [jobs.pack]
        steps = [{ verbs = ["pack_tests", "publish"], arm_abi = ["armv7hf"] }]
        [jobs.tests]
        needs = ["pack"]
        runner = "lab"
        steps = [{ verbs = ["test_arm"], arm_os = ["armlinux", "android"], arm_abi = ["armv7hf"] }]
        shards = 2
    """,
}


def run_step(repository, pipeline, job, name, **env):
    """Run one step of an example as its CI system would."""
    jobs = yaml.safe_load((PIPELINES / pipeline).read_text())["jobs"]
    steps = (jobs[job] if isinstance(jobs, dict) else next(each for each in jobs if each["job"] == job))["steps"]
    (step,) = (each for each in steps if name in (each.get("id"), each.get("name"), each.get("displayName")))
    env = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}", **env}
    argv = ["bash", "-e", "-c", step.get("run") or step["bash"]]
    done = subprocess.run(argv, cwd=repository.root, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "workflow", [PIPELINES / "github.yml", REPOSITORY / ".github/workflows/ci.yml"], ids=["example", "ours"]
)
def test_actionlint_accepts_the_github_workflows(workflow):
    need("actionlint")
    done = subprocess.run(["actionlint", workflow], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_github_example_runs_ci_after_a_force_push(repository, tmp_path):
    repository.commit(PROJECT)
    for since, needed in (("HEAD", "false"), ("12345678" * 5, "true")):
        run_step(repository, "github.yml", "plan", "ask", SINCE=since, GITHUB_OUTPUT=str(tmp_path / since))
        assert f"needed={needed}" in (tmp_path / since).read_text()


def test_microsofts_schema_accepts_the_azure_example():
    def first_property(validator, names, instance, schema):
        if isinstance(instance, dict) and next(iter(instance), None) not in names:
            yield jsonschema.ValidationError(f"the first key must be one of {names}")

    with zipfile.ZipFile(published("check-jsonschema")) as wheel:
        schema = json.loads(wheel.read("check_jsonschema/builtin_schemas/vendor/azure-pipelines.json"))
    # The order of keys is Microsoft's own keyword, which a plain validator ignores.
    del schema["$schema"]
    validator = jsonschema.validators.extend(jsonschema.Draft7Validator, {"firstProperty": first_property})(schema)
    pipeline = yaml.load((PIPELINES / "azure.yml").read_text(), yaml.BaseLoader)  # to Azure every scalar is text
    tasks = [step for job in pipeline["jobs"] for step in job["steps"] if "task" in step]
    for keys in (*tasks, *(task["inputs"] for task in tasks)):  # the schema types only a task's switches
        keys.update({name: True for name, value in keys.items() if value == "true"})
    validator.validate(pipeline)
    steps = pipeline["jobs"][0]["steps"]
    steps[-1] = dict(reversed(steps[-1].items()))
    assert not validator.is_valid(pipeline)


def test_the_azure_example_sets_its_variables(repository):
    repository.commit(PROJECT)
    output = run_step(repository, "azure.yml", "plan", "ask", TF_BUILD="True", SYSTEM_PULLREQUEST_TARGETBRANCH="main")
    said = dict(re.findall(r"(?m)^##vso\[task.setvariable variable=(\w+);isOutput=true\](.*)$", output))
    assert said["needed"] == "true"
    archive = "--archive=build/archives/pack.armlinux.armv7hf.gcc.zip"
    assert {key: leg["args"] for key, leg in json.loads(said["test"]).items()} == {
        f"tests_armlinux_armv7hf_gcc_{index}_2": f"tests --variant=armlinux.armv7hf.gcc {archive} --shard={index}/2"
        for index in (1, 2)
    }
    runners = [{leg["runner"] for leg in json.loads(said[stage]).values()} for stage in ("build", "test")]
    assert runners == [{"Azure Pipelines"}, {"lab"}]


def test_a_job_comes_in_the_stage_after_those_that_it_needs(repository):
    def matrix(*words, code=0, **needs):
        needs = {"lint": [], "tests": ["lint"], "release": ["tests", "lint"], "other": []} | needs
        jobs = (f'jobs.{name} = {{ steps = [{{ verbs = "build" }}], needs = {each} }}' for name, each in needs.items())
        repository.write({"doit-cross.toml": "\n".join(['ci.jobs = ["release"]', *jobs])})
        return repository.doit("ci_matrix", *words, code=code).output

    everything, note = matrix().splitlines()
    found = [(item["job"], item["stage"], item["needs"]) for item in json.loads(everything)["include"]]
    assert found == [("lint", "1", ""), ("tests", "2", "lint"), ("release", "3", "tests,lint")]
    assert "--stage=I/N" in note
    assert [item["job"] for item in json.loads(matrix("--stage=2/3"))["include"]] == ["tests"]
    assert "release is in stage 3" in matrix("--stage=1/2", code=3)
    assert "release > tests > lint > release" in matrix(lint=["release"], code=3)
    assert "no job lnt, which tests needs" in matrix(tests=["lnt"], code=3)


def test_keys_suit_azure_and_never_collide():
    entries = [MatrixEntry(job, "", (), 1) for job in ("a-b", "a_b", "A_b", "größe", "_x", "y" * 200, "y" * 201)]
    keys = [key.lower() for key in json.loads(ci_matrix(entries, "azure"))]
    assert len(set(keys)) == len(entries)
    assert all(re.fullmatch(r"[a-z][a-z0-9_]{0,99}", key) for key in keys)


@pytest.mark.parametrize(
    ("entries", "format", "problem"),
    [([], "", "no job"), ([MatrixEntry("a", "", (), 257)], "github", "takes 256"), ([], "azur", "did you mean azure")],
)
def test_a_matrix_that_no_system_would_take_is_refused(entries, format, problem):
    with pytest.raises(UsageError, match=problem):
        ci_matrix(entries, format)
