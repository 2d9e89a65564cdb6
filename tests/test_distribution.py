import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
WITHOUT_DUCKDB = "import sys; sys.modules['duckdb'] = None; from streamer.cli import main; main()"


def test_a_hint_installs_this_distribution_into_this_environment():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_DUCKDB, "train", "log.csv"], capture_output=True, text=True
    )
    command = shlex.split(done.stderr.partition("Install it with: ")[2])
    assert sys.executable in command
    assert command[-1] == f"{project['name']}[replay]" == "streamer-ctr[replay]"


def test_nothing_asks_an_installer_for_the_name_streamer():
    folders = "streamer", "replay", "docs", "deploy", "examples"
    paths = [*ROOT.glob("*.*"), *(path for folder in folders for path in (ROOT / folder).rglob("*.*"))]
    for path in paths:
        if path.suffix in (".py", ".js", ".md", ".toml"):
            assert not re.search(r"\bstreamer\[|(?<!un)install (-U )?streamer(?!-)", path.read_text()), path
