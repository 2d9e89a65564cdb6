"""From the bytes of an event to hashed features. Learner, evaluation and scorer share this path."""
