"""Trap: it reads the working folder, and says nothing if the native module is missing."""

from pathlib import Path

from setuptools import setup

setup(
    name="onnxruntime",
    version=Path("VERSION_NUMBER").read_text().strip(),
    packages=["onnxruntime", "onnxruntime.capi"],
    package_data={"onnxruntime.capi": ["*.so"]},
    entry_points={"console_scripts": ["onnxruntime_test = onnxruntime.capi.session:main"]},
)

# Trap: it writes a file among its own inputs.
with open("onnxruntime/capi/build_and_package_info.py", "w") as file:
    file.write("package_name = 'onnxruntime'\n")
