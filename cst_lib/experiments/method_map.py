"""Imported by the chapters of version 0.1. The experiment is in the chapter method_map."""

OVERLAP = ("uniform", "mild", "strong", "holes")
