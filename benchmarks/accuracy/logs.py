"""The logs that accuracy is measured on, as hashed features in memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from streamer.compiled.kernels import I64, U8
from streamer.config import Config, FeatureSpec
from streamer.events.batch import Batch
from streamer.events.examples import Examples
from streamer.features.batch import Features
from streamer.features.extractor import Extractor
from streamer_replay.encode import to_examples
from streamer_replay.log import LogRows
from streamer_replay.tables import TableOptions, open_table


def _categories(names: str, numeric: tuple[str, ...] = ()) -> FeatureSpec:
    return FeatureSpec(categorical=tuple(names.split()), numeric=numeric)


_WITH_CLICK_TIMES = TableOptions(label="label", time="time", click_time="clicked_at")
TABLES = {
    "ebnerd.csv.gz": (
        _WITH_CLICK_TIMES,
        _categories("user_id item page device_type shown is_sso_user is_subscriber gender age"),
    ),
    "kuairand.csv.gz": (
        _WITH_CLICK_TIMES,
        _categories(
            "user_id item tab duration_ms author_id video_type upload_type music_id music_type tag "
            "user_active_degree is_video_author follow_user_num_range fans_user_num_range "
            "friend_user_num_range register_days_range"
        ),
    ),
    "amazon-access.csv.gz": (
        TableOptions(label="label"),
        _categories(
            "RESOURCE MGR_ID ROLE_ROLLUP_1 ROLE_ROLLUP_2 ROLE_DEPTNAME ROLE_TITLE ROLE_FAMILY_DESC "
            "ROLE_FAMILY ROLE_CODE"
        ),
    ),
    "criteo.tsv": (
        TableOptions(label="label", columns=("label", "I1..I13", "C1..C26")),
        _categories(" ".join(f"C{i}" for i in range(1, 27)), tuple(f"I{i}" for i in range(1, 14))),
    ),
    "avazu.csv": (
        TableOptions(label="click"),
        _categories(
            "C1 banner_pos site_id site_domain site_category app_id app_domain app_category device_id "
            "device_ip device_model device_type device_conn_type C14 C15 C16 C17 C18 C19 C20 C21"
        ),
    ),
    "talkingdata.csv": (
        TableOptions(label="is_attributed", time="click_time"),
        _categories("ip app device os channel"),
    ),
    "open-bandit.csv": (
        TableOptions(label="click", time="timestamp"),
        _categories("item_id position user_feature_0 user_feature_1 user_feature_2 user_feature_3"),
    ),
}


class Log(NamedTuple):
    """Impressions in the order of their times."""

    spec: FeatureSpec
    features: Features
    time_ms: I64
    labels: U8
    #: It means nothing where the label is 0.
    click_time_ms: I64
    #: If not, its times are made up, and each label is known at once.
    has_times: bool

    @classmethod
    def of(cls, batches: Iterable[LogRows], spec: FeatureSpec, has_times: bool) -> Self:
        parts = list(batches)
        examples = Examples.concatenate([to_examples(rows, Config(features=spec)) for rows in parts])
        features, _ = Extractor(spec).extract(examples.events)
        click_time_ms = np.concatenate([rows.click_time_ms for rows in parts])
        return cls(spec, features, examples.time_ms, examples.labels, click_time_ms, has_times)

    @classmethod
    def of_table(cls, path: Path) -> Self:
        options, spec = TABLES[path.name]
        with open_table(path, options, Config(features=spec)) as table:
            return cls.of(table, spec, has_times=options.time is not None)

    def cut(self, start: int, stop: int) -> tuple[Features, Examples]:
        """What `Model.learn` takes. The examples' events are empty."""
        features = self.features._replace(bounds=self.features.bounds[start : stop + 1])
        events = Batch.from_sizes(b"", np.zeros(stop - start, np.int64))
        return features, Examples(events, self.time_ms[start:stop], self.labels[start:stop])
