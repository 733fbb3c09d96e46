"""What needs the commit graph: errands for the service, and bisection on this machine."""
