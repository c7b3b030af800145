"""The jobs behind the command line and the Python API."""
