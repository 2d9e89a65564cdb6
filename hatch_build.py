"""Adds the scorer's library to a wheel. Without one, a scorer compiles its kernels at first use."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_BUILD = "import sys, pathlib, streamer.library.build as library; library.build(pathlib.Path(sys.argv[1]))"


class LibraryHook(BuildHookInterface):
    def dependencies(self) -> list[str]:
        """PyArrow is for the kernels that pack frames, and Zig is for machines with no C compiler."""
        has_compiler = os.environ.get("CC") or shutil.which("cc")
        return ["pyarrow>=20"] if has_compiler else ["pyarrow>=20", "ziglang"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        # An editable checkout's kernels change under it.
        if version == "editable":
            return
        library = Path(self._scratch.name, "libstreamer.so")
        path = os.pathsep.join(filter(None, [self.root, os.environ.get("PYTHONPATH")]))
        built = subprocess.run([sys.executable, "-c", _BUILD, library], env=os.environ | {"PYTHONPATH": path})
        if built.returncode:
            self.app.display_warning("This wheel has no library, so its scorers will compile at first use.")
            return
        build_data["force_include"][str(library)] = f"streamer/compiled/{library.name}"
        build_data["pure_python"] = False
        # The library does not use Python, so it fits any version.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
