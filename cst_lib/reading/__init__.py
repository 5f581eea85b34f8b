"""A user's own table: from a file to cells, from cells to values, and from values to a log."""

from cst_lib.reading.table_log import TableLog, read_contexts, read_log

__all__ = ["TableLog", "read_contexts", "read_log"]
