"""The pages. Each reads views and fills a template, and its forms work without JavaScript."""
