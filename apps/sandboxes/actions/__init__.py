"""Every write to sandboxes, snapshots, volumes, templates, quotas and priority classes.

requests.py holds what people ask for, placing.py what a scheduler decides, reports.py what nodes say,
deadlines.py what time does, and pausing.py all of those for a pause. They change a sandbox only through
changes.py.
"""
