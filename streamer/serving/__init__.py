"""Scoring in the ad server: following snapshots, scoring, ranking and HTTP."""
