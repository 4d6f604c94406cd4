import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cubespec.indexes import Indexes
from cubespec.manifests import ManifestError
from cubespec.task_files import read_tasks

ROWS = [{"id": "007", "the_text": 'a, "b"\nç'}, {"id": "8", "the_text": ""}]
CLEAN = 'id,the text\n007,"a, ""b""\nç"\n8,\n'


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        'id\tthe text\n007\t"a, ""b""\nç"\n8\t'.encode("utf-16"),
        'sep=;\n\n id ; the text;;\n007; "a, ""b""\nç";;\n;;;\n8;;;\n\n'.encode(),
        '{"id": "007", "the text": "a, \\"b\\"\\nç"}\n\n{"id": 8}'.encode(),
        '[\n {"id": "007",\n  "the text": "a, \\"b\\"\\nç"},\n {"the text": null, "id": 8}]'.encode(),
    ],
)
def test_a_file_gives_the_same_tasks_however_it_was_saved(data):
    assert read_tasks(data, "tasks") == ROWS


def test_a_json_value_that_is_not_text_stays_json():
    assert read_tasks(b'{"a": [1, "x"], "b": true}', "t") == [{"a": '[1, "x"]', "b": "true"}]


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "t:1: it has no tasks"),
        (b"id,text\n", "t:1: it has no tasks"),
        (b"My tasks,\nid,text\n1,a\n", "t:2: its cell 2 has no column name"),
        (b"id,text\n1,a\nTotal\n", "t:3: it has only 1 cells"),
        (b"1,a\n2,b\n", "t:1: '1' cannot name a variable"),
        (b"a b,a-b\n1,2\n", "t:1: the columns 'a b' and 'a-b'"),
        (b"id,id\n1,2\n", "t:1: the columns 'id' and 'id'"),
        (b'id,text\n1,"open\n2,b\n', "t:2: this is not CSV"),
        (b"id\n1\nid\n2\n", "t:3: it repeats the column names"),
        (b"id\nzw\xf6lf\n", "t:2: this line is not valid UTF-8"),
        (b'{"id": 1}\n{"id": }\n', "t:2: this is not JSON"),
        (b'{"id": 1}\n\n7\n', "t:3: each task must be an object"),
    ],
)
def test_a_file_that_could_be_misread_is_refused_with_its_line(data, problem):
    with pytest.raises(ManifestError) as caught:
        read_tasks(data, "t")
    assert str(caught.value).startswith(problem)


@settings(derandomize=True, database=None, deadline=None)
@given(*[st.sets(st.integers(0, 30))] * 3)
def test_indexes_behave_as_sets(some, more, others):
    both = Indexes(str(Indexes().plus(some))).plus(more)
    assert (list(both), len(both)) == (sorted(some | more), len(some | more))
    assert both.count_among(Indexes().plus(others)) == len((some | more) & others)
