from cubespec.kinds.base import Kind
from cubespec.kinds.columns import age_of

KIND = Kind(
    name="snapshot",
    collection="snapshots",
    aliases="snap",
    columns={"NAME": "name", "STATUS": "state", "TEMPLATE": "template", "AGE": age_of},
    wide_columns={"SANDBOX": "sandbox", "BYTES": "saved_bytes"},
    in_project=True,
)
