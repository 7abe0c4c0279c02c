"""The public interface for plugins, which may import nothing else from doit-cross."""

from doit_cross.api.additions import RESULTS, Action, Additions, Evidence, Unsupported
from doit_cross.api.plugin import Goal, Plugin, Target, Verb
from doit_cross.api.services import Finishing, Machine, Measurement, Packaging, Program, Services
from doit_cross.model.advice import install_advice
from doit_cross.model.command import Command
from doit_cross.model.device import Requirement
from doit_cross.model.errors import Failed, Unavailable, Unconfigured, UsageError
from doit_cross.model.results import Benchmark
from doit_cross.model.variant import ABIS, Abi, Variant

__all__ = [
    "ABIS",
    "RESULTS",
    "Abi",
    "Action",
    "Additions",
    "Benchmark",
    "Command",
    "Evidence",
    "Failed",
    "Finishing",
    "Goal",
    "Machine",
    "Measurement",
    "Packaging",
    "Plugin",
    "Program",
    "Requirement",
    "Services",
    "Target",
    "Unavailable",
    "Unconfigured",
    "Unsupported",
    "UsageError",
    "Variant",
    "Verb",
    "install_advice",
]
