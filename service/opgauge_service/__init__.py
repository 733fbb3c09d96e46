"""The service: HTTP API, store and flows. It never imports a framework or runs a repository's code."""
