"""The openvino profile, run on miniatures of its two repositories."""

import pytest

from support.cli import need
from support.miniatures import commit_with_submodule, miniature, published, stand_in, use_mirror, with_profile
from support.ndk import describe_ndk, make_ndk
from support.sources import commit, git, zipped

PHONE = "android.armv8.clang"
SDKMANAGER = """\
#!/bin/sh
sdk=${{1#--sdk_root=}}
shift 2
for package; do
  folder=$sdk/$(echo "$package" | tr ';' /)
  if [ "$package" = ndk-bundle ]; then ln -s {ndk} "$folder"; else mkdir -p "$folder"; fi
  touch "$folder/source.properties"
done
"""


@pytest.fixture(scope="module")
def ndk(tmp_path_factory):
    return make_ndk(tmp_path_factory.mktemp("ndk"), "22.1.7171670")


@pytest.fixture
def openvino(tmp_path):
    """A fresh clone, whose submodule is still empty."""
    need("git", "ninja", "ccache")
    main, contrib = (miniature(name, tmp_path / "remote") for name in ("openvino", "openvino_contrib"))
    commit_with_submodule(main, "thirdparty/xbyak", {"xbyak.h": "#define XBYAK_ANSWER 42\n"})
    library = {"arm_compute.h": "#define ARM_COMPUTE_VERSION 1\n"}
    commit_with_submodule(contrib, "modules/arm_plugin/thirdparty/ComputeLibrary", library)
    git(contrib, "branch", "releases/2022/2")
    git(tmp_path, "clone", str(main), "openvino")
    checkout = with_profile(tmp_path / "openvino", "openvino")
    use_mirror(checkout, "openvino_contrib", contrib)
    checkout.env |= {"CCACHE_DIR": str(tmp_path / "ccache"), "DOIT_CROSS_CACHE": str(tmp_path / "cache")}
    stand_in(checkout, "scons", "exit 1")  # the miniature does not call it
    return checkout


def test_the_job_fetches_everything_builds_and_reports(openvino, ndk):
    tools = zipped({"cmdline-tools/bin/sdkmanager": SDKMANAGER.format(ndk=ndk)}, mode=0o100755)
    openvino.write({"tools.zip": tools, "doit-cross.local.toml": 'fetch.sdk_tools.url = "file://tools.zip"\n'})
    assert "--licenses" in openvino.doit("build_arm", code=2).output

    openvino.write({"../sdk/licenses/android-sdk-license": ""})
    outcome = openvino.doit("build_arm", env={"BUILD_SECRET": "swordfish"})
    assert (openvino.root / "../sdk/platforms/android-29").is_dir()
    binaries = f"build/{PHONE}/bin/aarch64/Release"
    for part in ("memory:", "cmake version", f"{binaries}/ov_core_unit_tests", "libinference_engine_java_api.so"):
        assert part in outcome.output
    assert "swordfish" not in outcome.output
    assert outcome.steps[f"ninja:{PHONE}"]["figures"] == {"ccache_hits": 0, "ccache_misses": 5}
    assert not (openvino.root / "temp").exists()
    assert [path.name for path in openvino.root.glob("bin/**/*.so")] == ["libformat_reader.so"]
    assert openvino.doit("build_arm").ran == set()

    openvino.doit("clean", f"ninja:{PHONE}")
    assert not list(openvino.root.glob("bin/**/*.so"))
    assert openvino.doit("build_arm").steps[f"ninja:{PHONE}"]["figures"] == {"ccache_hits": 5, "ccache_misses": 0}


def test_each_variant_publishes_its_own_and_newest_code(openvino, ndk):
    local = f"""
        android = {{ ndk = "{ndk}", packages = [] }}
        fetch.sdk_tools.enabled = false
        features.profiling = "with the profiler"
        when.profiling.cmake.compile_flags = ["-DOV_PROFILING"]
        jobs.both.steps = [{{ verbs = "publish" }}, {{ verbs = "publish", features = "profiling" }}]
    """
    openvino.write({"doit-cross.local.toml": local})
    openvino.doit("both")
    openvino.edit("src/core.c", "first edition", "later edition")
    openvino.doit("both")
    assert openvino.doit("both").ran == set()
    for variant in (PHONE, f"{PHONE}.profiling"):
        assert "runtime/lib/libopenvino_arm_cpu_plugin.so" in published(openvino, variant)
        library = published(openvino, variant)["runtime/lib/libopenvino.so"]
        assert b"later edition" in library
        assert (b"with profiling" in library) == variant.endswith("profiling")

    openvino.write({"../openvino_contrib/modules/java_api/src/new.c": "int added_later(void) { return 1; }\n"})
    openvino.doit("publish")
    assert b"added_later" in published(openvino, PHONE)["runtime/lib/libinference_engine_java_api.so"]


@pytest.mark.parametrize(("version", "code"), [("21.4.7075529", 0), ("22.1.7171670", 0), ("23.0.7599858", 2)])
def test_doctor_refuses_an_ndk_that_cannot_build_the_arm_plugin(openvino, tmp_path, version, code):
    ndk = describe_ndk(tmp_path / "ndk", version)
    openvino.write({"doit-cross.local.toml": f'android = {{ ndk = "{ndk}", packages = [] }}'})
    assert "22 or earlier" in openvino.doit("doctor", "build_arm", code=code).output


@pytest.mark.parametrize(
    ("path", "branch", "answer"),
    [("src/core.c", "releases/2022/2", "true"), ("src/core.c", "topic", "false"), (None, "master", "false")],
)
def test_ci_is_needed_for_code_on_the_listed_branches(tmp_path, path, branch, answer):
    checkout = with_profile(tmp_path / "openvino", "openvino")
    base = commit(checkout.root, {})
    changed = ("docs/a/guide.rst", "src/plugins/docs/plan.png", "README.md", "src/NOTES.md", *filter(None, [path]))
    commit(checkout.root, dict.fromkeys(changed, "changed"))
    env = {"BUILD_SOURCEBRANCH": f"refs/heads/{branch}"}
    assert checkout.doit("check_need_ci", f"--since={base}", "--print", env=env).output.strip() == answer
