"""`cubeweb backup` and `cubeweb restore`. docs/backups.md describes the archive."""
