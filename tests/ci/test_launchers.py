"""ccache with Redis, and distcc, against real servers on loopback."""

import os

import pytest

from support.cli import Checkout, need
from support.devices import wait_until
from support.servers import serving

NINJA = "ninja:armlinux.armv8.gcc"
PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(net C)
        add_executable(net main.c conv.c)
        target_include_directories(net PRIVATE include)
        target_compile_options(net PRIVATE -g)
        enable_testing()
        add_test(NAME net COMMAND net)
    """,
    "include/conv.h": "#define RESULT 0\n",
    "main.c": "int conv(void);\nint main(void) { return conv(); }\n",
    "conv.c": '#include "conv.h"\nint conv(void) { return RESULT; }\n',
}


@pytest.fixture
def checkout(tmp_path):
    need("cmake", "ninja", "aarch64-linux-gnu-g++", "qemu-aarch64")

    def on_another_machine(name, configuration):
        env = {"CCACHE_DIR": str(tmp_path / f"{name}.ccache"), "DISTCC_DIR": str(tmp_path / f"{name}.distcc")}
        os.mkdir(env["DISTCC_DIR"])
        return Checkout(tmp_path / name, {**PROJECT, "doit-cross.toml": configuration}, env)

    return on_another_machine


def hits_and_misses(outcome):
    figures = outcome.steps[NINJA]["figures"]
    return figures["ccache_hits"], figures["ccache_misses"]


def test_a_second_checkout_compiles_nothing_and_a_dead_redis_only_slows(checkout, port, tmp_path):
    need("ccache")
    configuration = f"ccache = {{ enabled = true, max_size = '1G', remote = 'redis://hunter2x@127.0.0.1:{port}' }}"
    first, second = checkout("first", configuration), checkout("second one", configuration)
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", "hunter2x"]
    with serving(port, redis, cwd=tmp_path):
        assert hits_and_misses(first.doit("build")) == (0, 2)
        outcome = second.doit("test_arm")
        assert f"ccache reaches 127.0.0.1:{port}" in second.doit("doctor").output
    assert hits_and_misses(outcome) == (2, 0)
    assert "100% hits (2 of 2)" in outcome.output
    assert "hunter2x" not in outcome.output + str(outcome.summary)

    second.edit("include/conv.h", "0", "1", keep_mtime=True)
    outcome = second.doit("test_arm", code=1)
    assert (hits_and_misses(outcome), outcome.verdicts) == ((0, 1), {"net": "failed"})
    output = second.doit("doctor").output
    assert "ccache cannot reach" in output and "hunter2x" not in output


def test_ccache_knows_a_compiler_by_its_content(checkout, tmp_path):
    need("ccache")
    compiler = tmp_path / "cross-gcc"
    for name in ("gcc", "g++"):
        (tmp_path / f"cross-{name}").write_text(f'#!/bin/sh\nexec aarch64-linux-gnu-{name} "$@"\n')
        (tmp_path / f"cross-{name}").chmod(0o755)
    configuration = f"toolchain.prefix = '{tmp_path}/cross-'\nccache = {{ enabled = true, dir = '{tmp_path}/cache' }}"
    checkout("first", configuration).doit("build")
    os.utime(compiler, (1, 1))
    second = checkout("second", configuration)
    assert hits_and_misses(second.doit("build")) == (2, 0)
    second.write({"doit-cross.local.toml": "ccache.max_size = '2G'"})
    assert not second.doit("build").ran
    compiler.write_text(compiler.read_text().replace("gcc", "gcc -O1"))
    os.utime(compiler, (1, 1))
    assert hits_and_misses(second.doit("build")) == (0, 2)


@pytest.mark.parametrize("with_ccache", ["false", "true"])
def test_distcc_compiles_elsewhere_and_a_dead_host_only_slows(checkout, port, tmp_path, with_ccache):
    need("distcc", "ccache")
    project = checkout("net", f"ccache.enabled = {with_ccache}\ndistcc.hosts = '127.0.0.1:{port}/2'")
    distccd = ["distccd", "--daemon", "--no-detach", "--log-stderr", "--log-level=info", "--jobs=2"]
    distccd += ["--listen=127.0.0.1", "--allow=127.0.0.1", f"--port={port}"]
    with (tmp_path / "distccd.log").open("w") as log, serving(port, distccd, stderr=log, start_new_session=True):
        project.doit("test_arm")
        wait_until(lambda: (tmp_path / "distccd.log").read_text().count("COMPILE_OK") == 2, 10)
    project.edit("include/conv.h", "0", "1")
    assert project.doit("test_arm", code=1).verdicts == {"net": "failed"}


@pytest.mark.parametrize("setting", ["max_size = 'lots'", "remote = 'cache.example.org'"])
def test_a_setting_that_ccache_would_refuse_is_named(checkout, setting):
    need("ccache")
    output = checkout("net", f"[ccache]\nenabled = true\n{setting}").doit("build", code=3).output
    assert f"ccache.{setting.split()[0]} is not spelt" in output
