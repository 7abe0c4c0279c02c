"""The onnxruntime profile, run on a miniature of its repository and of Termux's prefix."""

import subprocess
import zipfile

import pytest

from support.cli import need
from support.http import Server
from support.miniatures import commit_with_submodule, miniature, stand_in, use_mirror, with_profile
from support.ndk import PREBUILT, make_ndk
from support.sources import commit, zipped

MODULE = "onnxruntime/capi/onnxruntime_pybind11_state.so"
CONFIGURE = "cmake:android.armv8.clang.wheel"
SITE = "lib/python3.12/site-packages"
ABIS = {"armv8": ("aarch64-linux-android", "aarch64", 183), "armv7": ("arm-linux-androideabi", "arm", 40)}
"""Each with its triple, its word in the wheel's name and its ELF machine."""
LIBRARIES = {"libre2.so": "re2_matches", "libpython3.12.so": "Py_IsInitialized", "libabsl_flags.so": "parse_flags"}


@pytest.fixture(scope="module")
def ndk(tmp_path_factory):
    return make_ndk(tmp_path_factory.mktemp("ndk"))


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def remote(tmp_path, server):
    need("git", "ninja")
    tree = miniature("onnxruntime", tmp_path / "remote")
    (tree / "cmake/deps.txt").write_text(server.offer("date.zip", zipped({"date/date.h": ""})))
    commit_with_submodule(tree, "cmake/external/onnx", {"onnx.h": ""}, tag="v1.23.2")
    return tree


@pytest.fixture
def recipe(tmp_path, remote, ndk):
    checkout = with_profile(tmp_path / "recipe", "onnxruntime")
    use_mirror(checkout, "onnxruntime", remote)
    checkout.env |= {"ANDROID_NDK_ROOT": str(ndk), "DOIT_CROSS_CACHE": str(tmp_path / "cache")}
    stand_in(checkout, "protoc", """echo '#define ONNX_PROTO "from protoc"'""")
    checkout.write({"doit-cross.local.toml": 'vars.prefix = "{root}/../termux/{abi}"\n'})
    for abi, (triple, _, _) in ABIS.items():
        empty = ("bin/python3.12", "include/python3.12/pyconfig.h", f"{SITE}/numpy/_core/include/numpy/arrayobject.h")
        files = dict.fromkeys(empty, "")
        files["include/python3.12/Python.h"] = "int Py_IsInitialized(void);\n"
        files["include/re2.h"] = "int re2_matches(void);\n"
        checkout.write({f"../termux/{abi}/{name}": text for name, text in files.items()})
        for name, function in LIBRARIES.items():
            options = (f"--target={triple}24", "-shared", "-nostdlib", f"-Wl,-soname,{name}", "-xc", "-")
            argv = [ndk / PREBUILT / "bin/clang", *options, "-o", tmp_path / "termux" / abi / "lib" / name]
            subprocess.run(argv, input=f"int {function}(void) {{ return 1; }}", text=True, check=True)
    return checkout


def packed(checkout, abi, name, version="1.23.2"):
    """A file of the wheel, which must also be what is installed."""
    path = checkout.root / f"dist/onnxruntime-{version}-cp312-cp312-linux_{ABIS[abi][1]}.whl"
    with zipfile.ZipFile(path) as wheel:
        assert (checkout.root / "../termux" / abi / SITE / name).read_bytes() == wheel.read(name)
        return wheel.read(name)


def test_each_abi_gets_its_own_wheel_with_the_newest_code(recipe, server):
    words, tree = ("build_wheel", "--arm_abi=armv8,armv7"), "build/android.armv8.clang.wheel"
    recipe.doit(*words)
    for abi, (_, _, machine) in ABIS.items():
        module = packed(recipe, abi, MODULE)
        assert module[18] == machine
        assert all(part in module for part in (b"first edition", b"from protoc", b"/com.termux/files/usr/lib"))
        assert str(recipe.root.parent).encode() not in module
        assert b"libpython3.12.so" in module and b"libabsl_flags.so" not in module
        script = (recipe.root / "../termux" / abi / "bin/onnxruntime_test").read_text()
        assert script.startswith("#!/data/data/com.termux/files/usr/bin/python3.12\n")
    assert recipe.doit(*words).ran == set()

    recipe.edit(f"{tree}/onnxruntime/python/session.py", "first", "later")
    recipe.write({"../termux/armv8/bin/another": ""})
    assert CONFIGURE in recipe.doit("build_wheel").ran
    assert len(server.requests) == len(ABIS)
    assert b"later" in packed(recipe, "armv8", "onnxruntime/capi/session.py")

    recipe.edit(f"{tree}/onnxruntime/python/state.c", "first edition", "later edition")
    assert CONFIGURE not in recipe.doit("build_wheel").ran
    assert b"later edition" in packed(recipe, "armv8", MODULE)
    assert b"first edition" in packed(recipe, "armv7", MODULE)

    (recipe.root / tree / MODULE).unlink()
    assert CONFIGURE not in recipe.doit("build_wheel").ran
    assert b"later edition" in packed(recipe, "armv8", MODULE)


def test_doctor_and_a_run_name_what_the_prefix_lacks(recipe):
    for name in ("include/python3.12/Python.h", "lib/libpython3.12.so"):
        (recipe.root / "../termux/armv8" / name).unlink()
    output = recipe.doit("doctor", "build_wheel", code=2).output
    assert "Python.h does not exist" in output and "libpython3.12.so does not exist" in output
    assert "there is no Python.h" in recipe.doit("build_wheel", code=2).output


def test_a_newer_release_is_reported_and_taken_on_request(recipe, remote):
    recipe.doit("build_wheel")
    assert packed(recipe, "armv8", "onnxruntime/capi/retired.py")
    (remote / "onnxruntime/python/retired.py").unlink()
    commit(remote, {"VERSION_NUMBER": "1.24.0\n"}, tag="v1.24.0")
    commit(remote, {"VERSION_NUMBER": "1.25.0rc1\n"}, tag="v1.25.0-rc1")
    assert "v1.24.0 is newer than v1.23.2" in recipe.doit("check_updates").output
    assert "1.24.0" not in (recipe.root / "doit-cross.toml").read_text()

    recipe.doit("check_updates", "--update")
    recipe.doit("build_wheel")
    assert packed(recipe, "armv8", MODULE, "1.24.0")
    assert not (recipe.root / "../termux/armv8" / SITE / "onnxruntime/capi/retired.py").exists()
    installed = (recipe.root / "../termux/armv8" / SITE).glob("onnxruntime-*")
    assert [path.name for path in installed] == ["onnxruntime-1.24.0.dist-info"]
