"""Python 3.8 with the onnxruntime of each older SDK, built once beside the test board's."""

import sys

from tests.support.servers import _cached, _run

# One reads images with Pillow and one with OpenCV, as boards differ in that too.
PACKAGES = {
    "1.7": ("onnxruntime==1.7.0", "numpy==1.19.5", "pillow==8.0.1"),
    "1.14": ("onnxruntime==1.14.1", "numpy==1.23.5", "opencv-python-headless==4.5.5.64"),
}


def old_python(onnxruntime):
    """An interpreter with that release of stock onnxruntime."""
    packages, base = PACKAGES[onnxruntime], _cached("python-3.8", _install_python) / "env/bin/python"

    def build(folder):
        _run(base, "-m", "venv", "--without-pip", folder / "env")
        # This pip need not run on 3.8. The wheels' other requirements serve tools that no test imports.
        _run(
            *(sys.executable, "-m", "pip", "install", "--no-compile", "--no-deps", "--only-binary=:all:"),
            *("--python-version=3.8", f"--target={folder}/env/lib/python3.8/site-packages", *packages),
        )
        _run(folder / "env/bin/python", "-c", "import onnxruntime")

    return _cached("-".join(packages).replace("==", "-"), build) / "env/bin/python"


def _install_python(folder):
    channel = ("--override-channels", "-c", "conda-forge")
    _run("micromamba", "create", "-y", "--always-copy", "-p", folder / "env", *channel, "python=3.8")
