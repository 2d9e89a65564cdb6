"""A Kaggle submission for the Avito contest."""

from dataclasses import replace
from pathlib import Path

from streamer.config import Config
from streamer.errors import StreamerError
from streamer.features.extractor import Extractor
from streamer.models import NAMES
from streamer.models.model import Model
from streamer_replay.avito import AvitoLog
from streamer_replay.encode import to_examples
from streamer_replay.evaluation.outputs import SUBMISSION, replacing
from streamer_replay.evaluation.plan import EvaluationPlan
from streamer_replay.evaluation.protocol import Protocol
from streamer_replay.sources import SourceOptions, open_source


def write_submission(folder: Path, config: Config, options: SourceOptions, name: str, target: Path) -> int:
    """Learn the chosen training rows, hold-out included, and predict every test row. Returns their number."""
    with open_source(folder, config, options) as source, replacing(target, SUBMISSION) as file:
        test = _test_rows(source.avito)
        model = Model(config)
        extractor = Extractor.of(config)
        column = NAMES.index(name)
        for step in Protocol(source, config, EvaluationPlan(curves=False)).tracked(
            "Learning for the submission"
        ):
            step.run(model, step.features)
        file.write(SUBMISSION)
        for rows in test:
            predictions = model.predict(extractor.extract_examples(to_examples(rows, config))[0])
            file.writelines(map("{},{:.8g}\n".format, rows.ids.to_pylist(), predictions[:, column].tolist()))
        return len(test)


def _test_rows(log: AvitoLog | None) -> AvitoLog:
    if log is None:
        raise StreamerError("--submission needs an Avito folder.")
    # Kaggle refuses a submission that lacks rows, so a selection applies to the training only.
    test = replace(log, start_ms=None, stop_ms=None, user_share=1.0).part("test")
    if not len(test):
        raise StreamerError("--submission needs testSearchStream, with context ads, in the folder.")
    return test
