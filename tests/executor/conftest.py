from support.devices import adb_server, phone, start_phone  # noqa: F401
from support.servers import port  # noqa: F401
from support.sshd import board, start_board  # noqa: F401
