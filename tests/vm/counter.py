"""A sandbox that shows whether it carried on from the same instruction."""

import itertools

from tests.support.waiting import until

# Draws a value that only its memory holds, and counts: in memory, in its log, and in an unsynced file.
COUNTER = """
secret=$RANDOM$RANDOM$RANDOM; trap 'echo $secret > /dev/shm/answer' USR1; echo $$ > /dev/shm/pid
while ((++n)); do echo $n; echo $n >> counted; sleep 0.1; done
"""
ASK = "cd /dev/shm; kill -USR1 $(< pid); until [ -s answer ]; do sleep 0.1; done; cat answer; rm answer"


def counted(cluster, sandbox):
    return [int(line) for line in cluster.api.get(f"sandboxes/{sandbox['id']}/logs/").text.splitlines()]


class Counter:
    def __init__(self, cluster, **fields):
        self.cluster, self.sandbox = cluster, cluster.create(command=["bash", "-c", COUNTER], **fields)
        until(lambda: counted(cluster, self.sandbox))
        self.secret = cluster.shell(self.sandbox, ASK)

    def assert_it_carries_on(self, **fields):
        cluster, sandbox = self.cluster, self.sandbox
        cluster.reaches(sandbox, "Running", **fields)
        assert cluster.shell(sandbox, ASK) == self.secret
        before = len(counted(cluster, sandbox))
        until(lambda: len(counted(cluster, sandbox)) > before)
        for numbers in (
            counted(cluster, sandbox),
            list(map(int, cluster.shell(sandbox, "cat counted").split())),
        ):
            assert numbers == list(range(1, len(numbers) + 1)), [
                it for it in itertools.pairwise(numbers) if it[1] != it[0] + 1
            ]


def change(cluster, sandbox, verb, body=None, **query):
    return cluster.call("POST", f"sandboxes/{sandbox['id']}/{verb}/", body, wait=True, timeout=150, **query)
