"""Saved state of earlier releases. Each file turns its format into the next one."""

from . import format_1, format_2

UPGRADES = format_1.upgrade, format_2.upgrade
FORMAT_VERSION = len(UPGRADES) + 1
