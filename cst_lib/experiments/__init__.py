"""The sweeps behind the book, their runner and their stored results. Internal to the book."""
