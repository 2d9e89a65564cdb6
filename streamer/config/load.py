"""Reads a configuration. Every mistake becomes a ConfigError that names the key, and shows no secret."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from streamer.config.schema import Config
from streamer.config.sources import Source
from streamer.config.values import Duration, Section, dotted_items
from streamer.errors import ConfigError

_Source = TypeVar("_Source", bound=Source)

ENVIRONMENT_PREFIX = "STREAMER_KAFKA_"
REGISTRY_ENVIRONMENT_PREFIX = "STREAMER_SCHEMA_REGISTRY_"
#: If a Kubernetes service is called streamer-kafka, every pod gets variables such as STREAMER_KAFKA_PORT.
#: They have our prefix, but are not settings.
_KUBERNETES_LINK = re.compile(r"(SERVICE_HOST|SERVICE_PORT|PORT)(_.*)?")


def load_config(path: str | Path = "streamer.toml") -> Config:
    """Read a TOML file. `STREAMER_KAFKA_SASL_PASSWORD` and the like override its `[kafka]` table."""
    path = Path(path)
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return parse_config(settings, folder=path.parent)
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such configuration file. Name one with -c FILE.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except tomllib.TOMLDecodeError as error:
        # The parser quotes the character or key that it stumbled on, which may be part of a password.
        problem = re.sub(r"(character|key|declare|namespace) [('\"].*(?= \(at )", r"\1", str(error))
        raise ConfigError(f"{path}: not valid TOML: {problem}") from None
    except (OSError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None


def parse_config(settings: Mapping[str, Any], folder: Path = Path()) -> Config:
    """Build a configuration from the tables of a TOML file. Paths are relative to `folder`."""
    _check_keys(settings, Config, "")
    if "features" not in settings:
        raise ConfigError('[features] is missing. List some fields, like categorical = ["ad_id"].')
    try:
        config = msgspec.convert(settings, Config, dec_hook=_convert)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$.")
        problem = re.sub(r"`| \| null", "", problem)
        raise ConfigError(f"{where.rstrip('`')}: {problem}" if where else problem) from None
    kafka = {"bootstrap.servers": "127.0.0.1:9092", **_with_environment(config.kafka, ENVIRONMENT_PREFIX)}
    registry = _with_environment(config.schema_registry, REGISTRY_ENVIRONMENT_PREFIX)
    # Addresses appear in messages, so they may hold no password.
    if "@" in str(kafka["bootstrap.servers"]):
        raise ConfigError("kafka.bootstrap.servers holds a login. Put it in sasl.username and sasl.password.")
    if "@" in str(registry.get("url")):
        raise ConfigError("schema_registry.url holds a login. Put it in basic.auth.user.info.")
    for source in (config.impressions, config.clicks):
        if source.format in ("avro", "protobuf") and not (source.descriptor or registry.get("url")):
            either = "a descriptor, or " if source.format == "protobuf" else ""
            raise ConfigError(
                f'the format "{source.format}" needs {either}a [schema_registry] table with a url.'
            )
    return msgspec.structs.replace(
        config,
        impressions=_within(folder, config.impressions),
        clicks=_within(folder, config.clicks),
        kafka=kafka,
        schema_registry=registry,
        state_dir=(folder / config.state_dir.expanduser()).absolute(),
    )


def _within(folder: Path, source: _Source) -> _Source:
    if source.descriptor is None:
        return source
    return msgspec.structs.replace(source, descriptor=(folder / source.descriptor.expanduser()).absolute())


def _with_environment(table: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The table with its overrides: the variable PREFIX_SASL_PASSWORD sets the key `sasl.password`."""
    given = {
        key: ",".join(map(str, each)) if isinstance(each, list) else each for key, each in dotted_items(table)
    }
    return given | {
        name.removeprefix(prefix).lower().replace("_", "."): value
        for name, value in os.environ.items()
        if name.startswith(prefix) and not _KUBERNETES_LINK.fullmatch(name.removeprefix(prefix))
    }


def _convert(kind: type, value: object) -> object:
    """Build the two types that msgspec does not know: durations and paths."""
    if kind is Duration:
        return Duration.parse(value)
    if not isinstance(value, str | Path):
        raise ValueError(f"expected a path, got {value!r}")
    return Path(value)


def _known_keys(section: type[Section], prefix: str = "") -> Iterator[str]:
    for known in msgspec.structs.fields(section):
        yield prefix + known.name
        if isinstance(known.type, type) and issubclass(known.type, Section):
            yield from _known_keys(known.type, f"{known.name}.")


def _check_keys(table: Mapping[str, Any], section: type[Section], prefix: str) -> None:
    """Refuse an unknown key, and suggest a similar one, or the same key in another table."""
    types = {known.name: known.type for known in msgspec.structs.fields(section)}
    for key, value in table.items():
        if key not in types:
            nearest = [prefix + name for name in difflib.get_close_matches(key.lower(), types, 1)]
            nearest += [name for name in _known_keys(Config) if name.rpartition(".")[2] == key]
            advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Known here: {', '.join(types)}."
            raise ConfigError(f"unknown key {prefix + key!r}. {advice}")
        if isinstance(value, Mapping) and isinstance(types[key], type) and issubclass(types[key], Section):
            _check_keys(value, types[key], f"{key}.")
