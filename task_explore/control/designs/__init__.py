"""One file for each controller design: see `control/design.py`."""
