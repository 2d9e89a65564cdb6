"""`streamer`, with a safeguard switched off: a joiner commits its offsets only now and then."""

from itertools import count

from streamer.cli import main
from streamer.service.join_topics import KafkaJoinTopics
from streamer.threads import in_thread

commit, commits = KafkaJoinTopics.commit, count(1)


def commit_without_offsets(self, lease, output):
    if next(commits) % 10 == 0 or not output.blocks:
        return commit(self, lease, output)
    return in_thread("commit", lambda: self._writer.commit(self._messages(output)))


if __name__ == "__main__":
    KafkaJoinTopics.commit = commit_without_offsets
    main()
