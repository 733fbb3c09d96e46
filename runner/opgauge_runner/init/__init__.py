"""`opgauge init`: a first suite file, from reading a repository. None of its code is run."""
