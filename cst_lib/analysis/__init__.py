"""A user's own log: cross-fitting, overlap checks and the report."""
