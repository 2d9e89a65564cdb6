"""Finds the state from which a learner goes on: its own, a restore point, or none."""

from streamer.config import Config
from streamer.errors import ConfigError, FormatError, NewerFormatError
from streamer.formats.control import Points, fits
from streamer.formats.topic_ids import NO_ID, same_topic
from streamer.kafka.control import Control
from streamer.kafka.ports import Extent, Log, Pipeline
from streamer.kafka.restore_points import spans_to_obey, struck_spans, usable_points
from streamer.logs import get_logger
from streamer.service.restore_points import read_point
from streamer.training import state
from streamer.training.trainer import Trainer

log = get_logger(__name__)


def recover(own: Trainer, pipeline: Pipeline, examples: Log, control: Control) -> Trainer:
    """The learner that has come furthest without learning anything that is struck out."""
    config = own.config
    extent = checked_extent(own, examples)
    control.sync()
    struck = struck_spans(control, config.model, extent.topic_id)
    points = usable_points(control, config.model, extent.topic_id)
    if points:
        _check_history(own, points)
    same_origin = points is None or points.origin == own.journal.origin
    if same_origin and fits(own.journal.next_offset, own.journal.struck, struck):
        trainer = _restore(config, pipeline, points, beyond_offset=own.journal.next_offset) or own
    else:
        trainer = _restore(config, pipeline, points, beyond_offset=-1) or Trainer(config)
    _pass_deleted_examples(trainer, extent.first_offset)
    if extent.topic_id != NO_ID or not trainer.journal.topic_id:
        trainer.journal.topic_id = extent.topic_id
    journal = trainer.journal
    journal.struck = spans_to_obey(
        control, config.model, extent.topic_id, journal.next_offset, journal.struck
    )
    return trainer


def checked_extent(trainer: Trainer, examples: Log) -> Extent:
    """What the examples topic holds. Raises ConfigError unless it is the topic that the learner has read."""
    config = trainer.config
    journal = trainer.journal
    extent = examples.extent()
    is_same = not journal.topic_id or same_topic(journal.topic_id, extent.topic_id)
    if is_same and extent.end_offset < journal.next_offset:
        extent = examples.extent(known_end_offset=journal.next_offset)
    if not is_same or extent.end_offset < journal.next_offset:
        raise ConfigError(
            f"the state in {config.state_dir / config.model} was learned from another "
            f"{examples.name!r} topic: it was created again or cut short, or this is another "
            "cluster. To go on from this model, run `streamer models detach`; to start afresh, "
            "move the folder away."
        )
    return extent


def _pass_deleted_examples(trainer: Trainer, first_offset: int) -> None:
    journal = trainer.journal
    unread_offset = max(journal.next_offset, journal.read_offset)
    # A model that has never met this topic has lost nothing: it simply starts where the topic does.
    if journal.topic_id and unread_offset < first_offset:
        journal.lost_offsets += first_offset - unread_offset
        log.error(
            "examples were deleted before they were learned; raise examples.retention",
            first_lost_offset=unread_offset,
            offsets=first_offset - unread_offset,
        )
    journal.next_offset = max(journal.next_offset, first_offset)


def _check_history(own: Trainer, points: Points) -> None:
    config = own.config
    state.check_definition(points.definition, own, f"model {config.model!r} in Kafka")
    if own.journal.origin not in ("", points.origin):
        raise ConfigError(
            f"the state in {config.state_dir / config.model} is a warm start, but model {config.model!r} "
            "already has another history in Kafka. Train under a new model name, or move the folder away."
        )


def _restore(config: Config, pipeline: Pipeline, points: Points | None, beyond_offset: int) -> Trainer | None:
    """The newest restore point that is whole, and has learned beyond an offset."""
    if points is None:
        return None
    damage = None
    for point in reversed(points.points):
        if point.next_offset <= beyond_offset:
            break
        try:
            trainer = read_point(config, pipeline, point)
        except NewerFormatError:
            raise
        except FormatError as error:
            log.error("a restore point is unusable", cause=str(error))
            damage = error
        else:
            log.info("restored from Kafka", restore_point=point.next_offset, examples=point.examples)
            return trainer
    if damage and points.origin and beyond_offset < 0:
        # The examples topic cannot make up for what a warm start had learned.
        raise damage
    return None
