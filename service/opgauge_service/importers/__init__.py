"""Reading the results of other benchmark tools."""
