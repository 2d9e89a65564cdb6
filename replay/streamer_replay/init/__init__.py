"""Proposes a configuration from a table or from sample events."""

from streamer_replay.init.proposal import Proposal, propose
from streamer_replay.init.writing import write_config

__all__ = ["Proposal", "propose", "write_config"]
