"""Linear inverse problems whose measurements repeat or stream."""
