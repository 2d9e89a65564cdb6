"""Runs an evaluation.

One pass over the source runs all the methods of the main table side by side. Variants of the configuration
take further passes, with as many in each as fit in memory. Every pass sees the same examples in the same
order, so losses can be compared in pairs.
"""

from dataclasses import replace
from pathlib import Path

from streamer.config import Config
from streamer.config.expressions import Expression
from streamer.errors import StreamerError
from streamer.models import NAMES
from streamer_replay.avito.files import is_avito_folder
from streamer_replay.evaluation.main_pass import MainPass
from streamer_replay.evaluation.outputs import PREDICTIONS, check_output
from streamer_replay.evaluation.plan import EvaluationPlan, reading_config, variants
from streamer_replay.evaluation.protocol import Protocol
from streamer_replay.evaluation.results import Compared, Result, VariantResult
from streamer_replay.evaluation.scores import difference
from streamer_replay.evaluation.variants import run_variants
from streamer_replay.sources import ExampleSource, SourceOptions, open_source


def evaluate(
    path: Path | None,
    config: Config,
    options: SourceOptions | None = None,
    plan: EvaluationPlan | None = None,
) -> Result:
    """Backtest a configuration on a source, which is whatever `open_source` takes."""
    plan = plan or EvaluationPlan()
    if plan.contest and not (path and is_avito_folder(path)):
        raise StreamerError("--contest needs an Avito folder. For other data, see --warm-up.")
    if plan.predictions:
        check_output(plan.predictions, PREDICTIONS)
    reading = reading_config(config, plan)
    if path is None and reading.join != config.join:
        raise StreamerError(
            f"the examples topic has only the clicks within {config.join.window}, so a longer window cannot "
            "be tried on it. Evaluate logs of impressions and clicks."
        )
    with open_source(path, reading, options) as source:
        _check_fields(source, config, plan)
        if source.avito is not None and not plan.given:
            plan = replace(plan, given="HistCTR")
        protocol = Protocol(source, config, plan)
        main = MainPass(source, protocol, config, plan)
        result = main.run()
        lead = main.lead
        assert lead is not None
        for variant, scores in run_variants(protocol, list(variants(config, plan)), plan, lead):
            row = VariantResult(
                name=variant.name,
                models=scores.summary()["models"],
                differences={name: difference(scores, name, lead.compared, name) for name in NAMES},
            )
            result[variant.section] = [*result.get(variant.section, []), row]
        if plan.has_variants:
            result["compared"] = Compared(**lead.compared.summary(), window=str(reading.join.window))
    return result


def _check_fields(source: ExampleSource, config: Config, plan: EvaluationPlan) -> None:
    """Before the long work, refuse a configuration or option for which a table has no column at all."""
    if source.columns is None:
        return
    # The time is written into every event, where `hour` and `weekday` may read it.
    columns = (*source.columns, config.impressions.time) if source.real_times else source.columns
    needs = {"the configuration": config.features.fields}
    needs |= {name: other.features.fields for name, other in plan.compare.items()}
    needs |= {f"--slice {name!r}": (name,) for name in plan.slices or ()}
    needs |= {f"--given {plan.given!r}": (plan.given,)} if plan.given else {}
    needs |= (
        {f"--page {plan.page!r}": (plan.page,)}
        if plan.page and plan.page not in config.impressions.id_paths
        else {}
    )
    for what, names in needs.items():
        if not any(
            name == column or Expression.parse(name).reads(column) for name in names for column in columns
        ):
            raise StreamerError(f"{what} names no column of {source.name}. It has {list(source.columns)}.")
