"""Every write to jobs and cron jobs.

requests.py holds what people ask for, and schedules.py makes the jobs of cron jobs. controller.py takes a
job's next step: counting.py counts the attempts that have ended, and attempts.py makes and stops them.
"""
