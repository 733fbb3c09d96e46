"""The bodies of the HTTP API, and the clients that send them."""
