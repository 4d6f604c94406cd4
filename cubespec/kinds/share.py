from cubespec.kinds.base import Kind

KIND = Kind(
    name="share",
    collection="shares",
    aliases="",
    columns={
        "NAME": "name",
        "CPU": "cpu",
        "MEMORY": "memory",
        "WEIGHT": lambda it: f"{it['weight']:g}",
        "USED": lambda it: "{cpu},{memory}".format(**it["used"]),
        "BORROWED": lambda it: "{cpu},{memory}".format(**it["borrowed"]),
        "WAITING": "waiting",
    },
    in_project=True,
    request="cubespec.shares:NewShare",
    readers={"Share": "cubespec.manifests.drafts.quotas:draft_share"},
)
