"""Encryption at rest: Fernet for values, and Cobblestone (C2SP's chunked encryption) for files."""

import base64
import hmac
import io
from collections.abc import Iterator, Sequence
from typing import IO, Any

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag
from cryptography.fernet import Fernet, InvalidToken, MultiFernet

MAGIC = b"CubeWeb encrypted 1\n"
KEY_ID_BYTES = 8
CHUNK = 1 << 20


class UnknownKey(Exception):
    def __init__(self) -> None:
        super().__init__("It is encrypted with a key that is not in CUBEWEB_ENCRYPTION_KEYS.")


def _derived(key: str, purpose: str) -> bytes:
    return hmac.digest(key.encode(errors="surrogateescape"), f"cubeweb {purpose}".encode(), "sha256")


class Keys:
    """The first encrypts, and any decrypts. A file begins with `MAGIC`, its name and its key's id."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._fernets = [Fernet(base64.urlsafe_b64encode(_derived(it, "values"))) for it in keys]
        self._for_files = {_derived(it, "id")[:KEY_ID_BYTES]: _derived(it, "files") for it in keys}

    def encrypt(self, text: str) -> str:
        return self._fernets[0].encrypt(text.encode()).decode()

    def decrypt(self, token: str) -> str:
        try:
            return MultiFernet(self._fernets).decrypt(token).decode()
        except InvalidToken:
            raise UnknownKey from None

    def header(self, name: str) -> bytes:
        return MAGIC + name.encode() + next(iter(self._for_files))

    def writer(self, file: IO[bytes], name: str) -> IO[bytes]:
        """Closing it completes the file, and leaves that open."""
        file.write(self.header(name))
        encryptor = Cobblestone256Encryptor(next(iter(self._for_files.values())), name.encode())
        return io.BufferedWriter(_Writer(file, encryptor), CHUNK)

    def decrypted(self, file: IO[bytes], name: str) -> Iterator[bytes] | None:
        """None for a file that is not encrypted. The chunks raise `InvalidTag` if it is damaged."""
        file.seek(0)
        if file.read(len(start := MAGIC + name.encode())) != start:
            file.seek(0)
            return None
        if not (key := self._for_files.get(file.read(KEY_ID_BYTES))):
            raise UnknownKey

        def chunks() -> Iterator[bytes]:
            decryptor = Cobblestone256Decryptor(key, name.encode())
            while chunk := file.read(CHUNK):
                yield decryptor.update(chunk)
            yield decryptor.finalize()

        return chunks()

    def reader(self, file: IO[bytes], name: str) -> IO[bytes]:
        """The file's contents, encrypted or not. They end early at any damage, so check their digest."""
        return io.BufferedReader(_Reader(file, chunks)) if (chunks := self.decrypted(file, name)) else file


class _Writer(io.RawIOBase):
    def __init__(self, file: IO[bytes], encryptor: Cobblestone256Encryptor) -> None:
        self._file, self._encryptor = file, encryptor

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._file.write(self._encryptor.update(view := memoryview(data)))
        return view.nbytes

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._file.write(self._encryptor.finalize())


class _Reader(io.RawIOBase):
    """It seeks only forwards, and leaves the work of that to the next read."""

    def __init__(self, file: IO[bytes], chunks: Iterator[bytes]) -> None:
        self._file, self._chunks = file, chunks
        self._chunk, self._chunk_offset, self._position = b"", 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        offset += self._position if whence == io.SEEK_CUR else 0
        if whence == io.SEEK_END or offset < self._chunk_offset:
            raise io.UnsupportedOperation("An encrypted file is read from its start to its end.")
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        while (start := self._position - self._chunk_offset) >= len(self._chunk):
            try:
                self._chunk_offset, self._chunk = self._chunk_offset + len(self._chunk), next(self._chunks)
            except (StopIteration, InvalidTag):
                return 0
        view = memoryview(buffer)
        data = memoryview(self._chunk)[start : start + len(view)]
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        super().close()
        self._file.close()
