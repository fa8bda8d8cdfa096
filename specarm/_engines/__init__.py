"""The engines: three ways to solve ``(K* K + eps P) u = K* y`` and to describe its posterior.

`contract` says what each must offer, and `plan` picks one.
"""
