"""Saved state of earlier releases."""
