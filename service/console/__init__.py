"""The browser console: static files, which `service.api.routes.pages` serves."""
