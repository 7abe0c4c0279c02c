collect_ignore = ["test_newest_tools.py"]  # scripts/test-newest names it, after installing its tools
