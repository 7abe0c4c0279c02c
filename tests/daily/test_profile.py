"""`doit profile`, with the real perf. test_tools_on_a_board.py samples on a device."""

import html
import json
import os
import re
import subprocess
from collections import Counter

import pytest

from doit_cross_plugins.profiler.flame_graph import page
from doit_cross_plugins.profiler.sampling import read_perf, read_simpleperf
from support.cli import Checkout, need, unavailable
from support.profiling import PROJECT, check_profile

HOST = ("profile", "--program=run", "--arm_os=host")
IN_BROWSER = """<pre id="seen"></pre><script>
const box = name => [...document.querySelectorAll("#graph div")].find(each => each.textContent === name);
const share = name => Math.round(100 * box(name).offsetWidth / box("all").offsetWidth);
const names = %s, seen = {before: names.map(share)};
box("conv").click();
seen.zoomed = names.map(share);
const input = document.querySelector("input");
input.value = "o";
input.dispatchEvent(new Event("input"));
seen.found = document.querySelector("output").value;
document.getElementById("seen").textContent = JSON.stringify(seen);
</script>"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    need("cmake", "ninja", "g++", "aarch64-linux-gnu-g++", "perf")
    if subprocess.run(["perf", "stat", "-e", "cpu-clock:u", "true"], capture_output=True, check=False).returncode:
        unavailable("perf may not sample here")
    return Checkout(tmp_path_factory.mktemp("profile") / "my (net)", PROJECT)


def test_the_hot_function_is_found(project):
    check_profile(project, "--arm_os=host")
    assert not re.search(r"https?:|src=|href=|url\(", (project.root / "build/profile/index.html").read_text())


def test_what_gives_no_profile(project, phone):
    on_qemu = project.doit("profile", "--program=run", code=3)
    assert "would mean nothing" in on_qemu.output and not on_qemu.steps
    assert "run exited with 5" in project.doit(*HOST, "--", "5", code=1).output
    assert "has no perf" in project.doit("profile", "--program=run", f"--device={phone.spec}", code=2).output
    project.write({"doit-cross.local.toml": 'plugins.profiler.event = "no-such-event"'})
    assert "perf could not sample run" in project.doit(*HOST, "--", "0", code=2).output


def test_a_run_that_is_cut_short_leaves_no_copy_of_the_programs_memory(project):
    project.write({"doit-cross.local.toml": 'run.timeout = 1\nplugins.profiler.call_graph = "dwarf"'})
    assert "time limit" in project.doit(*HOST, "--", "hang", code=1).output
    assert not [*project.root.glob(".doit-cross/results/*/*")]


@pytest.mark.parametrize("name", ["profile", "pack_tests"])
def test_a_users_task_or_job_keeps_its_name(tmp_path, name):
    project = Checkout(tmp_path / "own")
    dodo = (project.root / "dodo.py").read_text()
    task = '\ndef task_{}():\n    return {{"actions": ["echo mine >>ran.txt"]}}\n'
    project.write({"dodo.py": dodo + task.format(name)})
    assert project.doit(name).ran == {name}
    project.write({"doit-cross.toml": f'jobs.ci.steps = [{{ verbs = ["{name}"] }}]'})
    assert project.doit("ci").ran == {name}
    assert '"args":"ci"' in project.doit("ci_matrix").output
    job = f'features.{name} = "ours"\njobs.{name}.steps = [{{ verbs = ["mine"] }}]'
    project.write({"dodo.py": dodo + task.format("mine"), "doit-cross.toml": job})
    assert project.doit(name).ran == {"mine"}
    assert (project.root / "ran.txt").read_text() == "mine\n" * 3


def test_reading_odd_names():
    perf = [
        "my thread    12 ",
        "\t    11a0 std::function<void (int)>::operator() (/my (net)/run)",
        "\t    2000 [unknown] (/lib/libm.so.6)",
        "\t    3000 start@@GLIBC_2.34 ([vdso])",
        "",
    ]
    assert list(read_perf(perf)) == [
        ("my thread", "12", ["std::function<void (int)>::operator()", "[libm.so.6]", "start"])
    ]
    simpleperf = """\
meta_info:
  event_type: cpu-clock:u
sample:
  thread_id: 7
  thread_name: /data/local/tmp/run
  file: /data/local/tmp/libkernels.so
  symbol: unsigned int planted<script, 3>(long)
  callchain:
    file: /system/lib64/libc.so
    symbol: libc.so[+4a2c]
"""
    assert list(read_simpleperf(simpleperf.splitlines())) == [
        ("run", "7", ["unsigned int planted<script, 3>(long)", "[libc.so]"])
    ]


def test_the_flame_graph_in_chromium(tmp_path):
    need("chromium")
    names = ['f<script>("$a")', "g<T&>::operator</", "load"]
    stacks = Counter({("run", "conv", names[0]): 3, ("run", "conv", names[1]): 1, ("run", "load"): 4, ("run",): 2})
    observer = IN_BROWSER % json.dumps(names).replace("<", r"\u003c")
    (tmp_path / "page.html").write_text(page("<b>", "cycles", stacks).replace("</body>", observer))
    flags = [
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
        "--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'browser'}", *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]  # fmt: skip
    argv = ["chromium", *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(argv, capture_output=True, text=True, timeout=300, check=True).stdout
    seen = json.loads(html.unescape(re.search(r'<pre id="seen">(.*?)</pre>', dom, re.S)[1]))
    assert seen == {"before": [30, 10, 40], "zoomed": [75, 25, 0], "found": "80.0% of the samples"}
