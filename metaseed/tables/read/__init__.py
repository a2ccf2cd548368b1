"""From a file or a frame to a `Table` of cells, and from cells to numbers and dates."""
