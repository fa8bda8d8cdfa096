"""Reading and writing files. Each format's library is imported when a file of that format is met."""
