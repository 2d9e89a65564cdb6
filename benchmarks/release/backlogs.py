"""The synthetic traffic, in topics and in files, and the two checkouts that work on it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import encodings
from benchmarks.rig import STREAMER, Cost, Rig, find_faults, measure, require
from benchmarks.traffic import Encode, Traffic, load
from streamer.clock import now_ms
from streamer.compiled.kernels import U8
from streamer.config import Config
from streamer.config.sources import Impressions
from streamer.events.encoding import to_json_lines, to_python_many
from tests.cluster.registry import Registry

PARTITIONS = 4


class Code(NamedTuple):
    """One of the two checkouts."""

    folder: Path

    @property
    def streamer(self) -> list[str]:
        paths = os.pathsep.join([str(self.folder), str(self.folder / "replay")])
        # An installed package has its bytecode.
        return ["env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPATH={paths}", *STREAMER]

    def run(self, config: Config, *arguments: str, into: Path | None = None) -> tuple[Cost, str]:
        """A `streamer` command in a pipeline's folder. Returns what `measure` does."""
        return measure([*self.streamer, *arguments], config.state_dir.parent, into)


class Shape(NamedTuple):
    """What the impressions of a backlog look like."""

    name: str
    format: str
    padded: bool = False


class Backlog:
    """A whole stream of traffic. Its topics and files are made when they are first needed."""

    def __init__(self, rig: Rig, registry: Registry, shape: Shape, count: int) -> None:
        self.rig = rig
        self.count = count
        self.topic = f"backlog-{count}-{now_ms()}"
        self.traffic = Traffic(count, now_ms() - count - 600_000, padded=shape.padded)
        self._drained: dict[Code, Config] = {}
        self._tables: dict[str, Any] = {"impressions": {"format": shape.format}}
        self._encode: Encode | None = None
        sample = next(self.traffic.stretches(1)).impressions(Impressions())
        self._tables["clicks"] = {"format": "msgpack" if shape.format == "msgpack" else "json"}
        if shape.format == "avro":
            schema = encodings.avro_schema(sample)
            self._encode = partial(encodings.to_avro, schema=schema, header=registry.header(schema))
            self._tables["schema_registry"] = {"url": registry.url}
        elif shape.format == "protobuf":
            descriptors = encodings.descriptor_set(sample)
            path = rig.folder / "event.desc"
            path.write_bytes(descriptors)
            self._encode = partial(encodings.to_protobuf, descriptors=descriptors)
            self._tables["impressions"] |= {"descriptor": str(path), "message": encodings.MESSAGE}

    @cached_property
    def labels(self) -> U8:
        """Asking for them fills the topics."""
        config = self.configure()
        self.rig.create_topics(config, PARTITIONS)
        return load(config, self.traffic, stamped=True, encode=self._encode)

    @cached_property
    def json_lines(self) -> Path:
        path = self.rig.folder / f"{self.topic}.jsonl"
        with path.open("wb") as file:
            for stretch in self.traffic.stretches():
                file.write(to_json_lines(to_python_many(stretch.impressions(Impressions()))))
        return path

    @cached_property
    def parquet(self) -> Path:
        """With the columns `shown_ms` and `clicked`."""
        batches = []
        for stretch in self.traffic.stretches():
            timed = stretch.fields.append_column("shown_ms", pa.array(stretch.time_ms))
            batches.append(timed.append_column("clicked", pa.array(stretch.labels)))
        path = self.rig.folder / f"{self.topic}.parquet"
        pq.write_table(pa.Table.from_batches(batches), path)
        return path

    def configure(self, tables: Mapping[str, Any] = {}) -> Config:
        return self.rig.configure(self.topic, **self._tables, **tables)

    @contextmanager
    def pipeline(self, tables: Mapping[str, Any] = {}) -> Iterator[Config]:
        """A new pipeline on the topics. At the end of the block its examples are checked, and deleted."""
        labels = self.labels
        config = self.configure(tables)
        yield config
        faults = find_faults(config, self.traffic, labels)
        require(not any(faults), f"the examples have {faults}")
        self.rig.delete_topics(config.name)

    def drained(self, code: Code) -> Config:
        """A pipeline whose examples and model this checkout has made."""
        if code not in self._drained:
            require(len(self.labels) == self.count, "the count of impressions")
            self._drained[code] = self.configure()
            code.run(self._drained[code], "run", "--drain")
        return self._drained[code]

    def delete(self) -> None:
        for prefix in (self.topic, *(config.name for config in self._drained.values())):
            self.rig.delete_topics(prefix)
        for path in self.rig.folder.glob(f"{self.topic}.*"):
            path.unlink()
