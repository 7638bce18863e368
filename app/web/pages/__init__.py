"""Serves the pages. Each fills a template from views, and its forms work without JavaScript."""
