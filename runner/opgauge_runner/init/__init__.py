"""`opgauge init`: a first suite file, from reading a repository and trying what was found."""
