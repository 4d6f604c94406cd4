"""The console's menu. Each entry is a route's name, a label and an icon."""

from django.utils.translation import gettext_lazy as _

MENU = (
    (
        "",
        (
            ("console", _("Overview"), "layout-dashboard"),
            ("map", _("Cluster map"), "server"),
            ("events", _("Events"), "activity"),
            ("usage", _("Usage"), "chart-column"),
        ),
    ),
    (
        _("Workloads"),
        (
            ("sandboxes", _("Sandboxes"), "box"),
            ("jobs", _("Jobs"), "list-checks"),
            ("cron-jobs", _("Cron jobs"), "calendar-clock"),
            ("deployments", _("Deployments"), "boxes"),
            ("stateful-sets", _("Stateful sets"), "database"),
            ("services", _("Services"), "network"),
            ("templates", _("Templates"), "layers"),
            ("snapshots", _("Snapshots"), "camera"),
            ("volumes", _("Volumes"), "hard-drive"),
            ("secrets", _("Secrets"), "lock-keyhole"),
            ("config-maps", _("Config maps"), "file-cog"),
            ("apply", _("Apply a manifest"), "file-code"),
        ),
    ),
    (
        _("Scheduling"),
        (
            ("queue", _("Queue"), "list-ordered"),
            ("shares", _("Shares"), "chart-pie"),
            ("what-if", _("What if"), "flask-conical"),
            ("profiles", _("Profiles"), "sliders-horizontal"),
            ("priority-classes", _("Priority classes"), "arrow-up-narrow-wide"),
            ("budgets", _("Disruption budgets"), "shield-check"),
        ),
    ),
    (
        _("Access"),
        (
            ("projects", _("Projects"), "folder"),
            ("users", _("Users"), "users"),
            ("tokens", _("Tokens"), "key-round"),
            ("webhooks", _("Webhooks"), "webhook"),
            ("audit", _("Audit log"), "scroll-text"),
        ),
    ),
)
FOR_OPERATORS = {"users"}
FOR_MEMBERS = {"apply", "webhooks"}
