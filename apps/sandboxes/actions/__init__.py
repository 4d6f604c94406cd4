"""Every write to sandboxes, templates and priority classes.

requests.py holds what people ask for, placing.py what a scheduler decides, reports.py what nodes say, and
deadlines.py what time does. All of them change a sandbox through changes.py.
"""
