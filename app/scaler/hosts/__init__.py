"""This package watches each host through its backend."""
