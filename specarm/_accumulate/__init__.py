"""Reducing frames to one least-squares problem and a model of its noise. Nothing here knows of priors."""
