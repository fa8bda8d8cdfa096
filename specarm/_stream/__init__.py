"""The two streaming filters, and their checkpoints."""
