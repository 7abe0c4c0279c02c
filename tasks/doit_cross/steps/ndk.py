"""Installing a pinned NDK, and other SDK packages, through sdkmanager."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from doit_cross.config.android import NDK_BUNDLE, Android
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, Unavailable
from doit_cross.state.signature import summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.system.android_sdk import package_folder, sdk_folders, sdk_program
from doit_cross.system.locks import locked
from doit_cross.toolchains.ndk import PROPERTIES, find_ndk, pinned_version

_ACCEPTED_LICENCE = "licenses/android-sdk-license"


class InstallNdkStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that installs SDK packages. The SDK is the user's, so it accepts no licence and cleans nothing."""

    android: Android

    def describe(self) -> str:
        return "install the pinned NDK and the SDK packages that are missing"

    def commands(self, context: StepContext) -> Sequence[Command]:
        missing = self._missing(context)
        return [self._sdkmanager(context, "--install", *missing)] if missing else []

    def reasons(self, context: StepContext) -> list[str]:
        return [f"{package} is not installed" for package in self._missing(context)]

    def run(self, context: StepContext) -> None:
        if not (reasons := self.reasons(context)):
            return
        context.start(summarize(reasons))
        self._check_ready(context)
        sdk = self._sdk(context)
        try:
            with locked(
                sdk / ".doit-cross-install.lock", lambda: context.note(f"waiting for another install into {sdk}")
            ):
                for command in self.commands(context):
                    context.execute(command)
        except Failed as failure:
            remedy = "check the packages' names, the network, and that sdkmanager has a JDK"
            raise Unavailable(
                f"cannot install {summarize(self._missing(context))}: {failure.message}", remedy
            ) from None
        except OSError as error:
            remedy = "set android.sdk to a folder that you may write to"
            raise Unavailable(f"cannot install into {sdk}: {error.strerror}", remedy) from None
        if missing := self._missing(context):  # sdkmanager skips a package with another licence, and may still exit 0
            raise Unavailable(f"sdkmanager did not install {summarize(missing)}", self._how_to_accept(context))

    def _sdk(self, context: StepContext) -> Path:
        return sdk_folders(self.android.sdk, context.machine)[0]

    def _missing(self, context: StepContext) -> list[str]:
        android, sdk = self.android, self._sdk(context)
        missing = [name for name in android.packages if not (package_folder(sdk, name) / PROPERTIES).is_file()]
        if android.ndk_version and not android.ndk and not find_ndk(android, context.machine):
            missing.insert(0, NDK_BUNDLE if android.ndk_version == NDK_BUNDLE else f"ndk;{android.ndk_version}")
        return list(dict.fromkeys(missing))

    def _check_ready(self, context: StepContext) -> None:
        missing = self._missing(context)
        if f"ndk;{self.android.ndk_version}" in missing and len(pinned_version(self.android)) < 3:
            remedy = "give android.ndk_version in full, as `sdkmanager --list` shows it, to have it installed"
            raise Unavailable(f"no NDK {self.android.ndk_version} was found", remedy)
        if context.session.options.offline:
            raise Unavailable(f"{summarize(missing)} must be installed, but this run is offline", "run once online")
        if not (self._sdk(context) / _ACCEPTED_LICENCE).is_file():
            problem = f"{summarize(missing)} must be installed, but you have not accepted the Android SDK's licences"
            raise Unavailable(problem, self._how_to_accept(context))

    def _how_to_accept(self, context: StepContext) -> str:
        command = shlex.join(self._sdkmanager(context, "--licenses").argv)
        return f"read and accept the licences: ANDROID_HOME={shlex.quote(str(self._sdk(context)))} {command}"

    def _sdkmanager(self, context: StepContext, *args: str) -> Command:
        sdk, machine = self._sdk(context), context.machine
        if self.android.sdkmanager:
            program = machine.require(self.android.sdkmanager, "check android.sdkmanager")
        else:
            program = sdk_program("sdkmanager", sdk, machine)
        # Debian's sdkmanager ignores --sdk_root, and goes by the variables.
        env = {"ANDROID_HOME": str(sdk), "ANDROID_SDK_ROOT": str(sdk)}
        return Command((str(program), f"--sdk_root={sdk}", *args), env=env)
