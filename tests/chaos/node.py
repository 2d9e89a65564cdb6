"""`streamer`, with a safeguard switched off: a joiner commits its examples without their offsets."""

from streamer.cli import main
from streamer.service.join_topics import KafkaJoinTopics
from streamer.threads import in_thread


def commit_without_offsets(self, messages, lease, commits):
    return in_thread("commit", lambda: self._writer.commit(messages))


if __name__ == "__main__":
    KafkaJoinTopics.commit = commit_without_offsets
    main()
