"""The model that a scorer hands out."""

from typing import NamedTuple, Self

from streamer.serving.loaded import LoadedModel
from streamer.serving.scoring import Scoring


class ServedModel(LoadedModel, Scoring):
    """One version of a model, which answers all that a `Scorer` does. It never changes."""

    @property
    def model(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<model {self.name!r} version {self.version}>"


class ServedModels(NamedTuple):
    main: ServedModel
    #: Those of the split that have come.
    challengers: dict[str, ServedModel]
