"""Models as scorers get them: full ones and deltas, compressed and cut into chunks. See schemas/snapshots.md."""
