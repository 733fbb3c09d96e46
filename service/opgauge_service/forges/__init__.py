"""GitHub, GitLab, Gitea and Forgejo: their webhooks and their APIs. Nothing here touches the database."""
