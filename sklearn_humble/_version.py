"""The release, which reports and exported graphs name."""

__version__ = "0.4.0"
