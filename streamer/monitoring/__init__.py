"""What a running service shows of itself: metrics, health and the live page."""
