"""From a spreadsheet export or a data frame to clusters, and a model for the next export."""

from metaseed.tables.labelled import LabelledRows
from metaseed.tables.model import TableModel
from metaseed.tables.read.sources import read_table
from metaseed.tables.result import Segmentation
from metaseed.tables.segmentation import cluster_table, prepare_table

__all__ = [
    "LabelledRows",
    "Segmentation",
    "TableModel",
    "cluster_table",
    "prepare_table",
    "read_table",
]
