"""Bags and CSV files: reading, writing and alignment."""
