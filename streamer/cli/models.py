import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamer.cli.options import (
    DEFAULT_CONFIG,
    ConfigFile,
    Json,
    ModelName,
    chosen_model,
    load_config,
    show,
    time_ms,
)
from streamer.clock import now_ms
from streamer.errors import StreamerError
from streamer.whole_files import check_target

if TYPE_CHECKING:
    from streamer.admin.models import ModelAdmin
    from streamer.config import Config

models = typer.Typer(
    help="List, roll back, split, promote, export, inspect and remove models.", no_args_is_help=True
)


def _open_models(config: "Config") -> AbstractContextManager["ModelAdmin"]:
    from streamer.admin.models import open_models

    return open_models(config)


@models.command("list")
def list_(config_file: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show the published versions and the restore points."""
    from streamer.cli.models_view import show_list

    with _open_models(load_config(config_file)) as known:
        show(known.listing(), as_json, show_list)


@models.command()
def rollback(version: int, config_file: ConfigFile = DEFAULT_CONFIG, name: ModelName = None) -> None:
    """Put scorers back on an earlier version, and keep them there."""
    config = load_config(config_file)
    name = chosen_model(name, config)
    with _open_models(config) as known:
        known.roll_back(version, name)
        whose = "" if name in (None, known.live_model) else f" of model {name}, which is not live,"
    print(f"Scorers{whose} now get version {version}, until `streamer models resume`. Learning goes on.")


@models.command()
def resume(config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """End all rollbacks, accept what the guard holds, and skip impressions held for missing clicks."""
    with _open_models(load_config(config_file)) as known:
        known.resume()
    print("The live model's learner publishes again, and takes what the guard held as real.")


@models.command()
def promote(model: str, config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Switch scorers to another model."""
    with _open_models(load_config(config_file)) as known:
        version = known.promote(model)
    if version:
        print(f"Model {model} is live, from version {version}.")
    else:
        print(f"Model {model} is live. Scorers keep what they have until its learner runs and has caught up.")


@models.command()
def split(
    shares: Annotated[
        list[str] | None, typer.Argument(metavar="MODEL=SHARE", help="Such as next=5%. None ends the split.")
    ] = None,
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Give other models a share of the traffic, in place of any earlier split."""
    from streamer.monitoring.text import percent

    wanted = dict(map(_share, shares or ()))
    if len(wanted) < len(shares or ()):
        raise typer.BadParameter("a model is named twice")
    with _open_models(load_config(config_file)) as known:
        known.split(wanted)
        wanted[known.live_model or ""] = round(1 - sum(wanted.values()), 9)
    print(", ".join(f"{model} gets {percent(share)}" for model, share in wanted.items()), "of the traffic.")


def _share(text: str) -> tuple[str, float]:
    # A share without its sign could be 0.5% or a half.
    if not (found := re.fullmatch(r"([^=]+)=(\d+\.?\d*%|\.\d+%|0)", text)):
        raise typer.BadParameter(f"{text!r} is not a model and its share, such as next=5%")
    return found[1], round(float(found[2].removesuffix("%")) / 100, 9)


@models.command()
def remove(model: str, config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Free a retired model's restore points, status and snapshots in Kafka. This cannot be undone."""
    config = load_config(config_file)
    with _open_models(config) as known:
        known.remove(model)
    print(f"Model {model} is removed from Kafka. You can delete {config.state_dir / model} where it ran.")


@models.command()
def restore(
    point: Annotated[int, typer.Argument(help="From `streamer models list`.")],
    config_file: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Go back to a restore point, and strike out the examples since for all models. This cannot be undone."""
    with _open_models(load_config(config_file)) as known:
        restored = known.restore(point)
    print(
        f"Examples since restore point {point} are struck out for {', '.join(restored['struck'])}, "
        "and for any later model. `streamer status` counts them."
    )
    for model in restored["unable"]:
        print(
            f"Model {model} keeps what it has learned of them: it has no usable earlier restore point. "
            "Replace it with a model under a new name."
        )


@models.command()
def export(
    file: Path,
    config_file: ConfigFile = DEFAULT_CONFIG,
    version: Annotated[int | None, typer.Option(help="Default: the one that scorers hold.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="The one that scorers held then.")] = None,
    name: ModelName = None,
) -> None:
    """Write a model to a file, for `Scorer.load`."""
    from streamer.formats.model_files import MODEL_FILE_BEGINNING, write_model_file
    from streamer.service import offline

    check_target(file, MODEL_FILE_BEGINNING, "model file")
    if at and version is not None:
        raise StreamerError("give --at or --version, and not both")
    config = load_config(config_file)
    wants_newest = at is None and version is None and name in (None, config.model)
    if wants_newest and (trained := offline.load_warm_start(config)):
        write_model_file(file, config.topic("snapshots"), [offline.snapshot_of(trained, now_ms())])
        print(f"Wrote model {config.model}, as stored in {config.state_dir / config.model}, to {file}.")
        return
    with _open_models(config) as known:
        written = known.export(file, version, chosen_model(name, config), time_ms("--at", at))
    print(f"Wrote version {written.version} of model {written.model} to {file}.")


@models.command()
def inspect(config_file: ConfigFile = DEFAULT_CONFIG, as_json: Json = False) -> None:
    """Show how sparse the stored model is, and which fields and crosses carry weight."""
    from streamer.cli.models_view import show_inspection
    from streamer.service import offline

    show(offline.inspect(load_config(config_file)), as_json, show_inspection)


@models.command()
def detach(config_file: ConfigFile = DEFAULT_CONFIG) -> None:
    """Let the stored model go on learning from a new examples topic."""
    from streamer.service import offline

    offline.detach(load_config(config_file))
    print("The model will learn the examples topic from its start.")
