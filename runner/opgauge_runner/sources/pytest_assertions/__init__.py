"""The numerical assertions of a project's own tests as a source of cases."""
