"""Automatic features: a library of terms, a search through it, and the fit on those chosen."""
