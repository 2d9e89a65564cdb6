"""Models as a follower would hand them over."""

import msgspec

from streamer.serving.model import ServedModel
from tests.learning import Publishing


def versions(count, full_at=None):
    source = Publishing().learn(3000)
    models = []
    for number in range(count):
        snapshot = source.learn(20).publish(full=number == full_at)
        models.append(ServedModel.of(snapshot, models[-1] if models else None))
    return models


def split_between(challenger, split):
    """The live model, which names the split, and one challenger."""

    def model(examples, **changes):
        snapshot = Publishing().learn(examples).publish()
        return ServedModel.of(
            snapshot._replace(metadata=msgspec.structs.replace(snapshot.metadata, **changes))
        )

    return model(2000, split=split), model(3000, model=challenger, version=7)
