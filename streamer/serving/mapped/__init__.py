"""The file that `streamer follow` keeps, and scorers map. See schemas/mapped-file.md."""
