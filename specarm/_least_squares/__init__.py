"""The problem that any stream of frames reduces to: its whitening, and its spectrum."""
