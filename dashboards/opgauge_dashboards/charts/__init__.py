"""Plotly figures, as plain data that a page's script draws."""
