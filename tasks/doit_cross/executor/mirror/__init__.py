"""The mirror: a sandbox on a phone or board that shows this host's folders, and is filled as programs ask.

`sharing.py` says what may be sent, and `host_files.py` what a question brings. `mirror.py` answers the library's
questions, `device_log.py` reads its log, and `write_back.py` repeats a program's changes here.
"""
