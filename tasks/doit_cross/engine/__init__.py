"""The engine: all the code that depends on doit. Users' `doit.cfg` files name these six classes, so they stay here."""

# ruff: noqa: E402

from doit_cross.system.quiet_endings import end_quietly_on_interrupt

end_quietly_on_interrupt()

from doit_cross.engine.cleaning import Clean, Forget
from doit_cross.engine.listing import Info, List
from doit_cross.engine.loader import Loader
from doit_cross.engine.run import Run

__all__ = ["Clean", "Forget", "Info", "List", "Loader", "Run"]
