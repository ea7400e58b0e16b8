"""Keeping a served policy right: detect a change, cancel it, explain it, and design again."""
