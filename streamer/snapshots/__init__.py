"""Models as scorers get them: full ones and deltas, compressed and chunked. See schemas/snapshots.md."""
