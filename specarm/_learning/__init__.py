"""Choosing the prior, the noise and alpha from the data. `search` has the one loop that drives every solver."""
