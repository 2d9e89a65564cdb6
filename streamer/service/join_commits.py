"""Commits a joiner's output, one transaction at a time, while the joiner works on.

After a failed transaction or a rebalance, the group's commits show whether the joiner can go on as it is.
They are those that it last had confirmed, those of the unconfirmed transaction, or another joiner's.
So a leader change, which only makes a transaction fail, costs no rereading.
"""

from collections import Counter
from concurrent.futures import Future
from typing import NamedTuple

from streamer.compiled.kernels import I64
from streamer.config import Config
from streamer.formats.ledger import total_counts
from streamer.formats.rejects import encode_reject
from streamer.join.joiner import Output
from streamer.kafka.ports import Commit, Lease, Outgoing
from streamer.service.join_ports import JoinTopics


class Totals(NamedTuple):
    """A joiner's ledger and histogram of delays, as of one transaction."""

    counts: Counter[str]
    delays: I64


class _Transaction(NamedTuple):
    messages: list[Outgoing]
    commits: dict[int, Commit]
    totals: Totals


class Committer:
    """Lives as long as its joiner. `commits` are those that the joiner started from."""

    def __init__(
        self, config: Config, topics: JoinTopics, commits: dict[int, Commit], totals: Totals
    ) -> None:
        self._config = config
        self._topics = topics
        self._commits = commits
        #: As of the last transaction that is known to have succeeded.
        self.totals = totals
        self._unconfirmed: _Transaction | None = None
        self._sending: Future[None] | None = None

    @property
    def is_sending(self) -> bool:
        return self._sending is not None

    @property
    def has_outcome(self) -> bool:
        return self._sending is not None and self._sending.done()

    def send(self, lease: Lease, output: Output, delays: I64) -> None:
        """Begin a transaction, unless it would change nothing. The last one must have been confirmed."""
        assert self._unconfirmed is None
        config = self._config
        commits = {
            number: Commit(config.impressions.topic, number, position.next_offset, position.encode())
            for number, position in output.positions.items()
        }
        if commits == self._commits:
            return
        messages = [Outgoing(config.topic("examples"), block) for block in output.blocks]
        messages += [Outgoing(config.topic("rejects"), encode_reject(reject)) for reject in output.rejects]
        totals = Totals(total_counts(output.positions.values()), delays.copy())
        self._begin(lease, _Transaction(messages, commits, totals))

    def confirm(self) -> None:
        """Wait for the transaction under way. If this raises, its outcome is unknown until `resume`."""
        sending = self._sending
        self._sending = None
        if sending is not None:
            sending.result()
            self._succeeded()

    def resume(self, lease: Lease, found: dict[int, Commit]) -> bool:
        """Go on under a new writer, given what is committed now. False if another joiner has committed."""
        unconfirmed = self._unconfirmed
        if unconfirmed and found == unconfirmed.commits:
            self._succeeded()
        elif found != self._commits:
            return False
        elif unconfirmed:
            self._begin(lease, unconfirmed)
            self.confirm()
        return True

    def _begin(self, lease: Lease, transaction: _Transaction) -> None:
        self._unconfirmed = transaction
        self._sending = self._topics.commit(transaction.messages, lease, list(transaction.commits.values()))

    def _succeeded(self) -> None:
        assert self._unconfirmed is not None
        self._commits = self._unconfirmed.commits
        self.totals = self._unconfirmed.totals
        self._unconfirmed = None
