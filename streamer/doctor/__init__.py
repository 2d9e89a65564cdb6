"""Looks at a live cluster without changing it: checks, samples of events, and what was refused."""
