"""The present code against the release."""
