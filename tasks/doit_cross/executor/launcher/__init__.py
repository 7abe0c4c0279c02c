"""The launcher, which runs on the chosen device each target program that a script or another program starts.

The preloaded library turns such a start into a request, and `server.py` decides where it runs. On a phone or board,
`on_device.py` runs it, and `shared_files.py` sends the files that it looks for.
"""
