import argparse
import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cubespec.dockerfile import Dockerfile, DockerfileError
from cubeweb.cli import build_context
from cubeweb.cli.arguments import add_project, assignments, seconds
from cubeweb.cli.client import Client, Object, path_of
from cubeweb.cli.errors import CommandError
from cubeweb.cli.logs import print_build_log

MAX_FILES = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With only a name, a template that exists is built anew. Any other option replaces its recipe."
    )
    parser.add_argument("name")
    add_project(parser)
    parser.add_argument("--no-wait", action="store_true", help="return once the build is queued")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "-f", "--file", type=Path, metavar="DOCKERFILE", help="or its folder; - for standard input"
    )
    source.add_argument("--image", help="such as registry.example.org/team/app:1.0")
    source.add_argument("--archive", type=Path, help="a file from `docker save`, or an OCI archive")
    source.add_argument("--from", dest="parent", metavar="TEMPLATE", help="default: base")
    many: Object = {"action": "append", "default": []}
    parser.add_argument("--context", type=Path, metavar="FOLDER", help="default: that of the Dockerfile")
    parser.add_argument("--build-arg", dest="build_args", metavar="NAME[=VALUE]", help="for an ARG", **many)
    parser.add_argument(
        "--secret", metavar="id=ID[,secret=NAME][,key=KEY]", help="one of the project's, for a RUN", **many
    )
    parser.add_argument("--target", metavar="STAGE", help="default: the last")
    parser.add_argument("--no-cache", action="store_true", help="run every step, and look every image up")
    parser.add_argument("--package", dest="packages", metavar="NAME", help="for apt, apk or dnf", **many)
    parser.add_argument("--pip", dest="python_packages", metavar="REQUIREMENT", **many)
    parser.add_argument("--copy", metavar="SOURCE:/PATH", help="a file, or the files of a folder", **many)
    parser.add_argument("--run", dest="commands", metavar="COMMAND", help="as root, after the others", **many)
    parser.add_argument("-e", "--env", metavar="NAME=VALUE", **many)
    parser.add_argument("-u", "--user")
    parser.add_argument("-w", "--workdir")
    parser.add_argument("--entrypoint", type=shlex.split, metavar="WORDS")
    parser.add_argument("--stop-signal", metavar="SIGNAL", help="what asks the main command to end")
    parser.add_argument("--start", metavar="COMMAND", help="runs before the snapshot, and so in every clone")
    parser.add_argument(
        "--ready", metavar="PORT|COMMAND", help="the snapshot waits until it is open, or succeeds"
    )
    parser.add_argument("--start-timeout", type=lambda text: round(seconds(text)))
    parser.add_argument("--requests", metavar="cpu=100m,memory=256Mi", **many)
    parser.add_argument("--limits", metavar="cpu=1,memory=1Gi,disk=4Gi", **many)
    parser.add_argument("--description")
    parser.add_argument("--shared", action="store_true", help="for every project")


def run(args: argparse.Namespace) -> int:
    client, path = Client(args.project), path_of("templates", args.name)
    request = _wish(client, args)
    try:
        number = _queue(client, args, request)
    except CommandError as error:
        if error.code != "conflict":
            raise
        number = _queue(client, args, request)  # Another build of it has just made it.
    if args.no_wait:
        print(f"template/{args.name}:{number} queued")
        return 0
    shared = args.shared or None
    print_build_log(client, args.name, number, follow=True, shared=shared)
    if (version := client.call("GET", f"{path}versions/{number}/", shared=shared))["state"] != "Ready":
        raise CommandError(f"{args.name}:{number} could not be built. {version['message']}")
    print(f"template/{args.name}:{number} built")
    return 0


def _queue(client: Client, args: argparse.Namespace, request: Object) -> int:
    """Returns the new version's number."""
    path = path_of("templates", args.name)
    known = [it for it in client.list("templates/", project=client.own_project()) if it["name"] == args.name]
    if not request and known:
        return int(client.call("POST", f"{path}build/")["number"])
    own = next((it for it in known if bool(it["project"]) != args.shared), None)
    request = request | {"name": args.name, "project": args.project, "shared": args.shared}
    options = {"shared": args.shared, "cache": not args.no_cache}
    template = client.call("PUT" if own else "POST", path if own else "templates/", request, **options)
    if template["versions"] and not (own and own["recipe"] == template["recipe"]):
        return int(template["versions"][-1]["number"])
    # To repeat a recipe is to ask for its commands again. A Dockerfile is cached, as with Docker.
    options["cache"] = options["cache"] and bool(args.file)
    return int(client.call("POST", f"{path}build/", **options)["number"])


def _dockerfile(client: Client, args: argparse.Namespace) -> Object:
    """It is checked here first, so that nothing is uploaded for one that would be refused."""
    if not args.file:
        if args.context or args.build_args or args.secret or args.target:
            raise CommandError("--context, --build-arg, --secret and --target need -f DOCKERFILE.")
        return {}
    file = args.file / "Dockerfile" if args.file.is_dir() else args.file
    context, text = args.context or file.parent, build_context.read_text(file)
    stated = [
        it if "=" in it else f"{it}={os.environ[it]}"
        for it in args.build_args
        if "=" in it or it in os.environ
    ]
    request = {
        "dockerfile": text,
        "build_args": assignments("--build-arg", stated, commas=False),
        "secrets": dict(map(_secret, args.secret)),
        "target": args.target,
    }
    try:
        needed = build_context.needed_paths(Dockerfile(text, request["build_args"], args.target))
    except DockerfileError as error:
        raise CommandError(f"{file}: {error}") from None
    if needed:
        with tempfile.NamedTemporaryFile() as archive:
            build_context.write_archive(context, needed, build_context.ignored_by(file, context), archive)
            archive.flush()
            request |= {
                "context": _upload(client, Path(archive.name)),
                "ignore": "# Applied before the upload.",
            }
    return request


def _secret(text: str) -> tuple[str, str]:
    options = assignments("--secret", [text if "=" in text else f"id={text}"])
    if "id" not in options or options.keys() - {"id", "secret", "key"}:
        raise CommandError(
            "--secret: write id=ID, or id=ID,secret=NAME,key=KEY. Store the value first, "
            "with `cubeweb create secret generic NAME --from-file=FILE`."
        )
    return options["id"], "/".join(filter(None, [options.get("secret", options["id"]), options.get("key")]))


def _wish(client: Client, args: argparse.Namespace) -> Object:
    plain = """image parent packages python_packages commands user workdir entrypoint stop_signal
        start_timeout description"""
    request = {name: getattr(args, name) for name in plain.split()}
    request |= {name: assignments(f"--{name}", getattr(args, name)) for name in ("requests", "limits")}
    request |= {
        "env": assignments("--env", args.env, commas=False),
        "start": args.start and ["sh", "-c", args.start],
    }
    if ready := args.ready:
        action = (
            {"tcpSocket": {"port": int(ready)}}
            if ready.isdecimal()
            else {"exec": {"command": ["sh", "-c", ready]}}
        )
        request["readiness"] = action | {"timeoutSeconds": 30}
    try:
        request |= _dockerfile(client, args)
        files = [pair for text in args.copy for pair in _files(text)]
        if len(files) > MAX_FILES:
            raise CommandError(
                f"--copy takes at most {MAX_FILES} files. Copy an archive, and unpack it with --run."
            )
        request["archive"] = args.archive and _upload(client, args.archive)
        request["files"] = [
            {
                "path": target,
                "upload": _upload(client, source),
                "mode": f"{source.stat().st_mode & 0o777:03o}",
            }
            for source, target in files
        ]
    except OSError as error:
        raise CommandError(f"{error.filename}: {error.strerror}") from None
    return {name: value for name, value in request.items() if value}


def _files(text: str) -> Iterator[tuple[Path, str]]:
    given, colon, target = text.rpartition(":/")
    if not colon:
        raise CommandError(f"--copy: write SOURCE:/PATH, not {text!r}")
    if not (source := Path(given)).is_dir():
        yield source, f"/{target}{source.name if text.endswith('/') else ''}"
    for folder, _, names in sorted(os.walk(source)):
        for path in (Path(folder, name) for name in sorted(names)):
            yield path, f"/{target}/{path.relative_to(source)}"


def _upload(client: Client, path: Path) -> str:
    with path.open("rb") as file:
        return str(client.call("PUT", "uploads/", content=iter(lambda: file.read(1 << 20), b""))["digest"])
