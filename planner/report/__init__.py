"""Notebooks run by papermill and exported as one HTML file."""
