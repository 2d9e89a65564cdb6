"""Users' events as bytes: checking them, finding their fields, and reading ids and times."""
