"""Runs a joiner: follows the group's assignment, feeds it, lets impressions go, and commits.

The loop reaches Kafka only through `JoinTopics`, and the time only through `clock`.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaException

from streamer.compiled.kernels import U8
from streamer.config import Config, Source
from streamer.formats.ledger import total_counts
from streamer.formats.positions import NEVER, Position, Wait
from streamer.join.feeder import Feeder
from streamer.join.feeds import EndOffsets, TopicReplaced
from streamer.join.joiner import Joiner
from streamer.join.start import find_start
from streamer.kafka.ports import Commit, Lease
from streamer.logs import get_logger
from streamer.monitoring.reports import JoinReport
from streamer.service.drain import Drain
from streamer.service.join_commits import Committer, Totals
from streamer.service.join_notices import Notices
from streamer.service.join_ports import JoinTopics
from streamer.service.join_report import report_on

_WAIT_S = 0.1
_IDLE_WAIT_S = 0.3
_COMMIT_MS = 200
#: Without output, a commit only keeps `status` current and the group's offsets from expiring.
_IDLE_COMMIT_MS = 5000
#: How often the partitions' ends are asked for, which is when watermarks move.
_ENDS_MS = 250
_EAGER_ENDS_MS = 50
_IDLE_ENDS_MS = 1000
_RESUMES_MS = 2000

log = get_logger(__name__)


class _Assignment(NamedTuple):
    joiner: Joiner
    feeder: Feeder
    committer: Committer


class _ProducersCatchUp:
    """When Kafka has been away, producers still hold what they could not send. They get a grace for it."""

    def __init__(self, grace_ms: int) -> None:
        self.has_failed = False
        self._grace_ms = grace_ms
        self._answered_ms = NEVER
        self._trusted_ms = NEVER
        self._cautious_until_ms = -NEVER

    def cautious(self, ends: EndOffsets) -> EndOffsets:
        """During that grace, an end confirms no more than the last one from before."""
        if self.has_failed and ends.asked_ms - self._answered_ms > self._grace_ms:
            self._cautious_until_ms = ends.asked_ms + self._grace_ms
        self.has_failed = False
        self._answered_ms = ends.asked_ms
        if ends.asked_ms >= self._cautious_until_ms:
            self._trusted_ms = ends.asked_ms
        return ends._replace(asked_ms=self._trusted_ms)


class JoinLoop:
    """After a KafkaException from `turn`, simply turn again: whatever failed has dropped itself."""

    #: A step that brings the output to this size is followed by a commit.
    commit_bytes = 4 << 20

    def __init__(
        self, config: Config, topics: JoinTopics, clock: Callable[[], int], drain: bool = False
    ) -> None:
        self._config = config
        self._topics = topics
        self._clock = clock
        self._drain = Drain(config) if drain else None
        self._notices = Notices()
        self._catch_up = _ProducersCatchUp(config.join.grace)
        #: The lease under which the present writer was made. None if a new writer is needed.
        self._lease: Lease | None = None
        self._assignment: _Assignment | None = None
        #: The part of the assignment's totals that the report already has.
        self._reported: Totals | None = None
        self._has_unstepped = False
        self._ends_ms = -NEVER
        self._committed_ms = -NEVER
        self._resumes: int | None = None
        self._resumes_ms = -NEVER
        self.report = JoinReport(moved_ms=clock())
        self.finished = False

    def turn(self) -> None:
        try:
            self._turn()
        except TopicReplaced as replaced:
            log.warning("a topic was deleted and created again", topic=str(replaced))
            self._drop_assignment()
        except KafkaException:
            self._catch_up.has_failed = True
            raise

    def finish(self) -> None:
        """Commit what is ready, before stopping."""
        if self._lease and self._assignment:
            if self._assignment.joiner.has_output:
                self._commit(self._lease, self._assignment)
            self._confirm(self._assignment)
            self._notices.alarms.flush(self._assignment.joiner.alarms())
        self._notices.counted(Counter(), self._clock(), last_call=True)
        totals = self._reported.counts if self._reported else Counter[str]()
        if self.finished and self.report.counts["examples"] and not totals["positives"]:
            log.warning("no impression had a click, so all are negatives", examples=totals["examples"])

    def _turn(self) -> None:
        lease = self._topics.lease(0)
        # With nothing to fetch, this is the turn's only wait. The assignment is kept outside the group too.
        if lease is None or self._assignment is None:
            lease = self._topics.lease(_WAIT_S)
        if self._assignment and (self._assignment.committer.has_outcome or lease is not self._lease):
            self._confirm(self._assignment)
        if lease is not None and lease is not self._lease:
            self._take_over(lease)
        if lease is None or self._assignment is None:
            self.report = self.report.without_partitions(self._clock() if lease else None)
            self.finished = lease is not None and self._group_is_drained()
            return
        if self._feed(self._assignment):
            self._step(lease, self._assignment)

    def _take_over(self, lease: Lease) -> None:
        """Go on with the present joiner if the partitions and their commits are still its own."""
        if not lease.partitions:
            self._drop_assignment()
            self._lease = lease
            return
        self._topics.take_over(lease)
        commits = self._topics.committed()
        own_commits = {number: commit for number, commit in commits.items() if number in lease.partitions}
        assignment = self._assignment
        is_same = assignment is not None and assignment.joiner.positions.keys() == lease.partitions
        if assignment and is_same and assignment.committer.resume(lease, own_commits):
            self._report_totals(assignment.committer.totals)
        else:
            self._drop_assignment()
            self._assignment = self._begin(lease, commits, own_commits)
        self._lease = lease

    def _begin(self, lease: Lease, commits: dict[int, Commit], own_commits: dict[int, Commit]) -> _Assignment:
        topics = self._topics
        positions = {number: Position.decode(each.offset, each.metadata) for number, each in commits.items()}
        counts = total_counts(positions[number] for number in own_commits)
        if self._drain:
            self._drain.begin(total_counts(positions.values()))
        extents = topics.impressions.extent(), topics.clicks.extent()
        start = find_start(self._config, lease.partitions, positions, *extents, self._clock())
        topics.impressions.read_from({number: each.reread_offset for number, each in start.positions.items()})
        topics.clicks.read_from(start.click_offsets)
        log.info("joining", partitions=sorted(lease.partitions), window=str(self._config.join.window))
        joiner = Joiner(self._config, start, topics, drain=self._drain is not None)
        self._reported = Totals(counts, joiner.examples.delays.copy())
        self._ends_ms = -NEVER
        self._committed_ms = -NEVER
        feeder = Feeder(self._config, topics, joiner, self._note_problems)
        return _Assignment(joiner, feeder, Committer(self._config, topics, own_commits, self._reported))

    def _drop_assignment(self) -> None:
        if self._assignment:
            with suppress(KafkaException):
                self._confirm(self._assignment)
        self._assignment = None
        self._lease = None
        self._topics.impressions.read_from({})
        self._topics.clicks.read_from({})

    def _feed(self, assignment: _Assignment) -> bool:
        """Fetch, and ask for the partitions' ends if that is due. Returns whether it is time for a step."""
        joiner, feeder, committer = assignment
        is_idle = not (self._drain or committer.is_sending or any(map(len, joiner.waiting.values())))
        wait_s = _IDLE_WAIT_S if is_idle and not joiner.has_output else _WAIT_S
        try:
            if not feeder.has_room:
                self._topics.lease(wait_s)  # No fetch will wait, and the loop must not spin.
            got_any, got_impressions = feeder.fetch(wait_s)
        except KafkaException:
            self._drop_assignment()
            raise
        if feeder.has_new_clicks and joiner.release.waiting_for is Wait.CLICKS:
            interval_ms = _EAGER_ENDS_MS
        else:
            interval_ms = _IDLE_ENDS_MS if is_idle and not got_any else _ENDS_MS
        ends_are_due = self._clock() - self._ends_ms >= interval_ms
        if ends_are_due:
            feeder.note_ends(self._catch_up.cautious(self._end_offsets()))
            self._ends_ms = self._clock()
            self.report = report_on(joiner, self._config.join, self.report, self._clock())
        # A step costs much the same for few impressions as for many, so a backlog waits for a full load.
        self._has_unstepped |= got_impressions
        awaited_impressions = self._has_unstepped and joiner.release.waiting_for is Wait.IMPRESSIONS
        return ends_are_due or (awaited_impressions and feeder.has_read_enough)

    def _note_problems(self, source: Source, problems: U8) -> None:
        self._notices.refused(source, problems, self._clock())
        if self._drain and source is self._config.clicks:
            self._drain.count_clicks(problems)

    def check_ends(self, ends: EndOffsets) -> None:
        """A drain must see the topics still for a while. The earlier it hears of their ends, the better."""
        if self._drain:
            self._drain.check_ends(ends)

    def _end_offsets(self) -> EndOffsets:
        ends = self._topics.end_offsets()
        self.check_ends(ends)
        return ends

    def _step(self, lease: Lease, assignment: _Assignment) -> None:
        joiner = assignment.joiner
        self._has_unstepped = False
        self._obey_resume(joiner)
        while self._checked_step(joiner):
            if joiner.examples.bytes >= self.commit_bytes:
                self._commit(lease, assignment)
        self._notices.alarms.update(joiner.alarms(), self._clock())
        is_drained = joiner.is_drained
        if is_drained or self._commit_is_due(joiner):
            self._commit(lease, assignment)
        if is_drained:
            self._confirm(assignment)
            self.finished = self._group_is_drained()

    def _commit_is_due(self, joiner: Joiner) -> bool:
        if self._drain and not self._drain.has_seen_them_still and joiner.relies_on_the_end:
            return False  # The commit would wait for that, and meanwhile there is work to do.
        interval_ms = _COMMIT_MS if joiner.has_output else _IDLE_COMMIT_MS
        return self._clock() - self._committed_ms >= interval_ms

    def _checked_step(self, joiner: Joiner) -> bool:
        if self._drain:
            self._drain.check_clicks(joiner)
        return joiner.step(self._clock())

    def _obey_resume(self, joiner: Joiner) -> None:
        """While clicks are found missing, `streamer models resume` says that nothing is broken."""
        is_skipping = any(each.unmatched.is_short for each in joiner.waiting.values())
        if not (is_skipping or joiner.release.alarm or joiner.release.first_match.alarm):
            self._resumes = None
        elif self._clock() - self._resumes_ms >= _RESUMES_MS:
            resumes = self._topics.resumes()
            joiner.release.resumed = self._resumes not in (None, resumes)
            self._resumes = resumes
            self._resumes_ms = self._clock()

    def _commit(self, lease: Lease, assignment: _Assignment) -> None:
        joiner = assignment.joiner
        if self._drain and (joiner.relies_on_the_end or joiner.is_drained):
            self._end_offsets()
            while not self._drain.has_seen_them_still:
                self._topics.lease(_WAIT_S)
                self._end_offsets()
        self._confirm(assignment)
        assignment.committer.send(lease, joiner.flush(self._clock()), joiner.examples.delays)
        self._committed_ms = self._clock()

    def _confirm(self, assignment: _Assignment) -> None:
        try:
            assignment.committer.confirm()
        except KafkaException:
            self._lease = None  # A new writer must end the transaction before its outcome can be read.
            raise
        self._report_totals(assignment.committer.totals)

    def _report_totals(self, totals: Totals) -> None:
        if self._reported is None or totals is self._reported:
            return
        new_counts = totals.counts - self._reported.counts
        self._notices.counted(new_counts, self._clock())
        self.report.counts = self.report.counts + new_counts
        self.report.delays = self.report.delays + totals.delays - self._reported.delays
        self._reported = totals

    def _group_is_drained(self) -> bool:
        """Other joiners' partitions count too: one that is killed leaves its work to this one."""
        if self._drain is None:
            return False
        commits = self._topics.committed()
        ends = self._end_offsets().impressions
        return all(number in commits and commits[number].offset >= end for number, end in ends.items())
