"""The learners: FTRL-Proximal, adPredictor and their blend, over one table of hashed features."""

#: The columns of every array of predictions.
NAMES = ("ftrl", "adpredictor", "blend")
