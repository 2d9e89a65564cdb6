import pytest

from streamer.config import Config, FeatureSpec
from streamer.events.examples import Examples
from streamer.features.extractor import Extractor
from streamer.models.model import Model
from streamer_replay.encode import to_examples
from streamer_replay.tables import TableOptions, open_table
from tests.models.streams import measure

CRITEO = FeatureSpec(
    categorical=tuple(f"C{i}" for i in range(1, 27)), numeric=tuple(f"I{i}" for i in range(1, 14)), bits=20
)
TALKINGDATA = FeatureSpec(categorical=("ip", "app", "device", "os", "channel"), bits=20)


@pytest.mark.parametrize(
    ("name", "options", "spec", "most"),
    [
        ("criteo.tsv", TableOptions(label="y", columns=("y", "I1..I13", "C1..C26")), CRITEO, 0.885),
        ("talkingdata.csv", TableOptions(label="is_attributed", time="click_time"), TALKINGDATA, 0.53),
    ],
)
def test_one_set_of_defaults_suits_logs_that_need_opposite_rates(real_data, name, options, spec, most):
    config = Config(features=spec)
    with open_table(real_data / name, options, config) as table:
        examples = Examples.concatenate([to_examples(rows, config) for rows in table])
    features, _ = Extractor(spec).extract(examples.events)
    assert measure(Model(config, delay_ms=0).learn(features, examples), examples.labels)[2] < most
