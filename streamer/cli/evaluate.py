"""`streamer evaluate`: a backtest."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from streamer.cli.option_groups import with_option_groups
from streamer.cli.options import DEFAULT_CONFIG, ConfigFile, Json, load_config, option_in
from streamer.cli.source_options import SourceArguments
from streamer.errors import StreamerError

_option = partial(option_in, "Evaluation")


Source = Annotated[
    Path | None,
    typer.Argument(
        metavar="[SOURCE]", help="A table, a log or an Avito folder. Default: the examples topic."
    ),
]
Report = Annotated[Path | None, _option("--report", "FILE.html", "Write a page with charts.")]
Given = Annotated[str | None, _option("--given", "COL", "An existing prediction to beat. Avito: HistCTR.")]
Ablate = Annotated[
    bool | None,
    _option("--ablate/--no-ablate", None, "Leave out each feature in turn. Default: with --report."),
]
Compare = Annotated[
    list[Path] | None, _option("--compare", "FILE", "Another configuration; repeat for more.")
]
Slice = Annotated[
    list[str] | None, _option("--slice", "COL", "Show the loss by this field; repeat for more.")
]
Page = Annotated[
    str | None, _option("--page", "COL", "Measure the ranking among the rows that share this field.")
]
Predictions = Annotated[
    Path | None, _option("--predictions", "FILE.csv", "Write each example's probability as served.")
]
Learner = Annotated[
    str, _option("--model", "NAME", "ftrl, adpredictor or blend (default): the one to compare and submit.")
]
WarmUp = Annotated[float | None, _option("--warm-up", "SHARE", "Learn this share first, without scoring it.")]
Baselines = Annotated[bool, _option("--baselines", None, "Add a random forest and gradient boosting.")]
Contest = Annotated[bool, _option("--contest", None, "Avito: score the contest's hold-out, with its ladder.")]
Submission = Annotated[Path | None, _option("--submission", "FILE.csv", "Avito: write a Kaggle submission.")]


@with_option_groups
def evaluate(
    source: Source = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
    as_json: Json = False,
    report: Report = None,
    given: Given = None,
    ablate: Ablate = None,
    compare: Compare = None,
    slices: Slice = None,
    page: Page = None,
    predictions: Predictions = None,
    model: Learner = "blend",
    warm_up: WarmUp = None,
    baselines: Baselines = False,
    contest: Contest = False,
    submission: Submission = None,
    *,
    reading: SourceArguments,
) -> None:
    """Backtest the features and learners on recorded traffic, beside simpler methods."""
    from streamer.logs import get_logger
    from streamer_replay import evaluation
    from streamer_replay.avito.files import is_avito_folder
    from streamer_replay.evaluation import outputs
    from streamer_replay.evaluation.submission import write_submission
    from streamer_replay.evaluation.terminal import print_result
    from streamer_replay.sources import config_for

    config = config_for(source, config_file)
    options = reading.source_options()
    # With no --slice, a report picks the fields itself.
    default_slices = None if report else ()
    plan = evaluation.EvaluationPlan(
        model=model,
        given=given,
        warm_up=warm_up,
        contest=contest,
        baselines=baselines,
        ablate=bool(report) if ablate is None else ablate,
        compare={str(path): load_config(path) for path in compare or ()},
        slices=tuple(slices) if slices else default_slices,
        page=page,
        curves=bool(report),
        predictions=predictions,
    )
    # Whatever would stop the output from being written is found before the long work.
    if report:
        from streamer_replay.evaluation.report import write_report

        outputs.check_output(report, outputs.REPORT)
    if submission:
        if not (source and is_avito_folder(source)):
            raise StreamerError("--submission needs an Avito folder.")
        outputs.check_output(submission, outputs.SUBMISSION)

    result = evaluation.evaluate(source, config, options, plan)
    if as_json:
        print(json.dumps({key: value for key, value in result.items() if key != "curves"}, allow_nan=False))
    else:
        print_result(result, slices=bool(slices))
    if report:
        write_report(result, report)
        get_logger(__name__).info("Wrote the report", file=str(report))
    if submission and source:
        rows = write_submission(source, config, options, model, submission)
        get_logger(__name__).info(
            "Wrote the submission", file=str(submission), rows=rows, synthetic=result["synthetic"]
        )
