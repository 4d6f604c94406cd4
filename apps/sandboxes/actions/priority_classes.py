"""A sandbox copies what it needs of its priority class when it is made."""

from apps.kinds import writing

save_priority_class, delete_priority_class = writing.save, writing.delete
