"""The `streamer` command. Each module parses arguments and calls the library.

Commands import the library inside their functions, so that `--help` does not wait for Numba.
"""

import atexit
import gc
import os
import signal
import sys

import typer

from streamer.cli.doctor import doctor, rejects
from streamer.cli.evaluate import evaluate
from streamer.cli.init import init
from streamer.cli.local import broker, demo
from streamer.cli.models import models
from streamer.cli.replay import generate, replay
from streamer.cli.scoring import follow, library, score, serve
from streamer.cli.service import compile_, examples, run, status
from streamer.cli.train import train
from streamer.errors import StreamerError

app = typer.Typer(
    help="Learns ad click-through rates from Kafka and keeps scorers supplied with fresh models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_SERVICE = (demo, broker, run, status, examples)
_SCORING = (score, serve, follow, library)
for command in (*_SERVICE, *_SCORING, train, init, doctor, rejects, evaluate):
    app.command()(command)
app.command("compile")(compile_)
app.add_typer(models, name="models")
app.add_typer(replay, name="replay")
app.add_typer(generate, name="generate")


@app.callback()
def _start() -> None:
    from streamer.logs import configure_logging

    configure_logging()


def main() -> None:
    # Imports and Kafka messages make many objects that the collector tracks, and next to no cycles.
    gc.set_threshold(100_000)
    # Nothing multiplies large matrices, and OpenBLAS's threads would spin while a command starts.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # As Ctrl-C does, it lets a command remove its scratch files, which hold copies of users' data.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    exit_code = 1
    # Registered first, so that it runs after all that the command leaves to be done at exit.
    atexit.register(lambda: _exit_at_once(exit_code))
    try:
        _run()
    except SystemExit as ending:
        exit_code = 1 if isinstance(ending.code, str) else ending.code or 0
        raise


def _exit_at_once(code: int) -> None:
    """Do not take the interpreter down. A Kafka client's thread that then called Python would crash."""
    try:
        sys.stdout.flush()
    except OSError as error:
        code = code or 1
        print(f"error: {error}", file=sys.stderr)
    sys.stderr.flush()
    os._exit(code)


def _run() -> None:
    try:
        app(prog_name="streamer")
    except StreamerError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        from streamer.distribution import how_to_install

        if (command := how_to_install(error.name)) is None:
            raise
        sys.exit(f"error: this command needs {error.name}. Install it with: {command}")
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        sys.exit(f"error: {error}")
    except Exception as error:
        if str(error) == "Query interrupted":  # DuckDB's word for Ctrl-C.
            sys.exit(130)
        # Named, not imported: the client is not loaded until a command needs it.
        if type(error).__name__ != "KafkaException":
            raise
        sys.exit(f"error: Kafka: {error.args[0].str()}")
