"""What is refused in a Dockerfile, and warned of, before anything runs."""

import pytest

from cubespec.dockerfile import Dockerfile, DockerfileError


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it has no FROM"),
        ("RUN a\nFROM b", "line 1: RUN comes before the first FROM"),
        ("FROM a\n\nRNU b", "line 3: unknown instruction: RNU"),
        ("FROM a\nRUN <<END\nb", "line 2: unterminated heredoc"),
        ("FROM a b", "line 1: write FROM IMAGE"),
        ("FROM $UNSET", "line 1: '' is not an image reference"),
        ("FROM a AS x\nFROM b AS X", "line 2: there already is a stage named x"),
        ("FROM --platform=linux/arm64 a", "line 1: only linux/amd64"),
        ("# syntax=example.invalid/other\nFROM a", "line 1: only the standard syntax"),
        ("FROM a\nRUN --mount=type=ssh,id=k b", "line 2: a mount of type ssh"),
        ("FROM a\nRUN --mount=type=cache b", "line 2: a mount needs a target"),
        ("FROM a\nRUN --network=none b", "line 2: RUN --network=none"),
        ("FROM a\nCOPY --parents a/b /", "line 2: COPY --parents is not supported"),
        ("FROM a\nCOPY --chmod=u+x a /", "line 2: the mode 'u\\+x'"),
        ("FROM a\nCOPY a", "line 2: COPY needs a source and a destination"),
        ("FROM a\nADD https://example.invalid/a /", "line 2: .* cannot be fetched by ADD"),
        ("FROM a\nSHELL bash -c", "line 2: write SHELL as a JSON list"),
        ("FROM a AS x\nONBUILD RUN b\nFROM x", "line 3: the ONBUILD of line 2"),
        ("FROM a AS x\nCOPY --from=y a /\nFROM x AS y", "needs itself"),
        ("FROM a\nCMD " + "[" * 100_000, "nested too deeply"),
        ("FROM a\n" + "ARG b\n" * 1000, "at most 1,000 instructions"),
    ],
    ids=lambda it: it[:40],
)
def test_what_would_change_the_result_is_refused_with_its_line(text, words):
    with pytest.raises(DockerfileError, match=words):
        Dockerfile(text, {})


def test_only_the_stages_that_the_target_needs_count():
    text = """# syntax=docker/dockerfile:1.7
        ARG VERSION=1
        FROM tools:$VERSION AS tools
        FROM unused AS unused
        RUN --mount=type=ssh true
        FROM scratch AS app
        COPY --from=tools /a /
        COPY --from=registry.invalid/b /b /
        EXPOSE 80
        FROM app AS last
    """
    file = Dockerfile(text, {"VERSION": "2", "MISSPELT": "", "http_proxy": ""}, "App")
    assert [it.name for it in file.stages] == ["tools", "app"]
    assert file.outside_names == ["tools:2", "registry.invalid/b"]
    assert file.warnings == [
        "line 9: EXPOSE has no effect: every port can be reached through the proxy",
        "no ARG takes the build argument MISSPELT",
    ]
    with pytest.raises(DockerfileError, match="did you mean app"):
        Dockerfile(text, {}, "apq")
