"""The `doit-cross` command."""

from doit_cross.system.quiet_endings import end_quietly_on_interrupt

end_quietly_on_interrupt()
