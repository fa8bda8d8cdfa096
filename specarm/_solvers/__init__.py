"""Means, spectra, variances and draws for a fixed operator, noise and prior. Nothing here chooses any of them."""
