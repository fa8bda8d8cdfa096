"""What a read-out gives the user."""
