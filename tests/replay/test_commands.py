import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("command", [["evaluate"], ["train"], ["replay", "table"], ["init"]])
def test_help_lists_the_shared_options_without_loading_numba_or_duckdb(command):
    # Importing a module that is None in sys.modules fails.
    program = "import sys; sys.modules.update(numba=None, duckdb=None); from streamer.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, *command, "--help"], capture_output=True, check=True
    )
    assert b"ambiguous" in done.stdout


@pytest.mark.parametrize(("arguments", "code"), [(["--help"], 0), (["status"], 1), (["no-such-command"], 2)])
def test_a_command_cleans_up_and_ends_before_the_interpreter_is_taken_down(arguments, code, tmp_path):
    """A Kafka client's thread that calls Python after that crashes the process."""
    program = """
import atexit
from streamer import cli

class Last:
    def __del__(self):
        print("taken down")

last = Last()
run = cli._run
cli._run = lambda: (atexit.register(print, "cleaned up"), run())
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (code, b"cleaned up")


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_a_command_fails_if_its_last_output_cannot_be_written(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    program = "from streamer import cli; cli._run = lambda: (print(1), exit(0)); cli.main()"
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([sys.executable, "-c", program], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "No space left" in done.stderr
