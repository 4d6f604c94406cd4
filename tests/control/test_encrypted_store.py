import hashlib
import io
import random
from pathlib import Path

import pytest
from django.core.files import File
from django.core.files.storage import storages

from apps.sandboxes.actions import blobs
from apps.sandboxes.models import Blob
from cubespec.encryption import MAGIC, UnknownKey
from cubeweb.local.reencryption import reencrypt

DATA = random.Random(0).randbytes((3 << 20) + 5)


def store(data):
    blobs.store(digest := hashlib.sha256(data).hexdigest(), File(io.BytesIO(data)))
    blob = Blob.objects.get(pk=digest)
    return blob, Path(storages["states"].path(blob.path))


def read(blob, offset=0):
    with blobs.open_stored(blob) as file:
        file.seek(offset)
        return file.read()


def test_files_follow_the_setting_and_the_key(settings):
    settings.ENCRYPTION_KEYS = ["a" * 32]
    contents = [DATA, b"", MAGIC + b"0" * 99]
    stored = list(map(store, contents))
    for keys, encrypts in ((["a" * 32], True), (["b" * 32, "a" * 32], True), (["b" * 32], False)):
        settings.ENCRYPTION_KEYS, settings.ENCRYPTS_STORE = keys, encrypts
        assert [read(blob) for blob, _ in stored] == contents
        assert (reencrypt(problems := []), reencrypt(problems), problems) == ((0, 3), (0, 0), [])
        assert (DATA[:64] in stored[0][1].read_bytes()) != encrypts
        assert read(stored[0][0], 2_500_001) == DATA[2_500_001:]


@pytest.mark.parametrize("damage", [lambda it: it[:-1], lambda it: it[:-99] + bytes(99)])
def test_a_damaged_or_unreadable_file_is_not_trusted(settings, damage):
    settings.ENCRYPTION_KEYS, settings.ENCRYPTS_STORE = ["a" * 32], True
    blob, path = store(DATA)
    blobs.doubt(Blob.objects.all())
    assert blobs.keep_if_stored(blob.pk)
    path.write_bytes(damage(path.read_bytes()))
    blobs.doubt(Blob.objects.all())
    assert not blobs.keep_if_stored(blob.pk)
    settings.ENCRYPTION_KEYS = ["b" * 32]
    with pytest.raises(UnknownKey):
        read(blob)
