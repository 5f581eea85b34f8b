"""Imported by the chapters of version 0.1. The experiments are in the chapter trust."""

ARMS = ("Mens E-Mail", "No E-Mail", "Womens E-Mail")
