"""The release, which reports and exported graphs name."""

__version__ = "0.5.0"
