"""The package's version, apart from its metadata because reading that slows every start."""

__version__ = "0.1.0"
