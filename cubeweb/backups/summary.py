"""What an archive holds and lacks, in words."""

from cubeweb.backups.manifest import Manifest
from cubeweb.cli.text import printable, table


def summary(manifest: Manifest, about_other_machines: str) -> str:
    volumes = manifest.volumes
    held: list[tuple[str, object]] = []
    lacking = []
    if cluster := manifest.control_plane:
        held += [("Paused sandboxes", cluster.paused), ("Snapshots", cluster.snapshots)]
        held += [("Stored files", len(cluster.files))]
        if cluster.running:
            lacking.append(f"Running sandboxes: {cluster.running}. Only a paused one can be saved.")
    if manifest.joined_as:
        held.append(("Membership", manifest.joined_as))
    held.append(("Volumes", len(volumes.saved)))
    lacking += [f"Volume {it}, which was in use." for it in volumes.busy]
    lacking += [f"Volume {it}, whose file was gone." for it in volumes.gone]
    lacking += [f"Volume {it}, another machine. {about_other_machines}" for it in volumes.elsewhere]
    lines = [table(held, "  "), *(["Not in the archive:"] if lacking else []), *(f"  {it}" for it in lacking)]
    if manifest.inherited:
        lines.append(f"It is incremental. A restore also reads {', '.join(sorted(manifest.inherited))}.")
    return printable("\n".join(lines))
