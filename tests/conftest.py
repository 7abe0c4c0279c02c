"""What every test shares."""

import os
import signal
import socket

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

pytest.register_assert_rewrite("support")

OUTSIDE_INFLUENCES = (
    "GITHUB_", "TF_BUILD", "ANDROID_", "NDK_", "ADB_", "LITE_BUILD", "DOIT_", "CCACHE_", "SCCACHE_",
    "DISTCC_", "QNN_",
)  # fmt: skip
TIME_LIMIT_SECONDS = 300
SLOW_TIME_LIMIT_SECONDS = 3600


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    if config.getoption("timeout", None) is None:
        config.option.timeout = TIME_LIMIT_SECONDS
    # `nohup` and a shell's `&` leave these ignored, which children would inherit. They do not inherit a handler.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_itemcollected(item):
    if item.get_closest_marker("slow") and item.config.pluginmanager.hasplugin("timeout"):
        item.add_marker(pytest.mark.timeout(SLOW_TIME_LIMIT_SECONDS))


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_timeout_set_timer(settings):
    """Repeat the alarm, because a test that is interrupted inside `with Popen(...)` goes on to wait for the child."""
    result = yield
    if settings.method == "signal":
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, settings.timeout)
    return result


@pytest.fixture(autouse=True, scope="session")
def private_environment(tmp_path_factory):
    """Keep tests away from the user's caches, SDKs, proxies and adb server."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as nobody:
        for name in list(os.environ):
            if name.startswith(OUTSIDE_INFLUENCES) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        nobody.bind(("127.0.0.1", 0))  # held, so that no adb server can be reached or started there
        patch.setenv("ANDROID_ADB_SERVER_PORT", str(nobody.getsockname()[1]))
        for scan in ("ADB_EMU", "ADB_USB", "ADB_MDNS"):
            patch.setenv(scan, "0")
        patch.setenv("DOIT_CROSS_CACHE", str(tmp_path_factory.mktemp("cache")))
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@example.invalid")
        yield
