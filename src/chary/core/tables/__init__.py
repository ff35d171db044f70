"""The one reader and writer of users' tables: CSV, TSV, xlsx, npz and data frames."""

from chary.core.tables.cells import is_missing, normal_name
from chary.core.tables.frames import as_column, as_table, is_table
from chary.core.tables.reading import read_arrays, read_table, stream_table
from chary.core.tables.table import Table
from chary.core.tables.writing import as_text_cell, write_table

__all__ = [
    "Table",
    "as_column",
    "as_table",
    "as_text_cell",
    "is_missing",
    "is_table",
    "normal_name",
    "read_arrays",
    "read_table",
    "stream_table",
    "write_table",
]
