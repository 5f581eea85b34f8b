"""Worlds small enough for exact risks, and the bounds that the book proves. Not part of the public interface."""
