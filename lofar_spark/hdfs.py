"""HDFS through hdfs-native, which speaks its protocol, and so needs neither libhdfs nor a JVM.

libhdfs, which PyArrow would use, can replace a file only by deleting it first.
"""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import pyarrow as pa
from hdfs_native import Client, FileReader, FileStatus
from pyarrow import fs

from lofar_spark.errors import InputError


class Hdfs:
    """It has those methods of `pyarrow.fs.FileSystem` that a `Location` calls."""

    def __init__(self, root_url: str) -> None:
        """With no host, it is the default file system of Hadoop's configuration."""
        try:
            self._client = Client(root_url)
        except (RuntimeError, OSError) as error:
            raise InputError(
                f"Python cannot find the HDFS that {root_url} stands for: {error}\n"
                "Point HADOOP_CONF_DIR at the folder with core-site.xml, or give the NameNode's "
                "host and port in the URL."
            ) from None

    def get_file_info(self, wanted: str | fs.FileSelector) -> fs.FileInfo | list[fs.FileInfo]:
        path = wanted if isinstance(wanted, str) else wanted.base_dir
        with _os_errors():
            try:
                own = _info(self._client.get_file_info(path or "/"))
            except FileNotFoundError:
                return fs.FileInfo(path, fs.FileType.NotFound) if isinstance(wanted, str) else []
            if isinstance(wanted, str):
                return own
            return list(map(_info, self._client.list_status(path or "/", wanted.recursive)))

    def open_input_file(self, path: str) -> pa.NativeFile:
        with _os_errors():
            return pa.PythonFile(_Reader(self._client.read(path).inner), mode="r")

    def replace(self, path: str, data: bytes | pa.Buffer) -> None:
        """A reader sees the old file or the new one, since the NameNode renames in one step."""
        staged = f"{path.rpartition('/')[0]}/.{uuid4().hex}.tmp"
        with _os_errors():
            with self._client.create(staged) as file:
                file.write(bytes(data))
            self._client.rename(staged, path, overwrite=True)

    def make_private(self, path: str) -> None:
        """A new folder has its parent's group, and keeps what that group may do there."""
        parent = path.rpartition("/")[0] or "/"
        with _os_errors():
            self._client.mkdirs(parent, create_parent=True)
            self._client.mkdirs(path, stat.S_IRWXU)
            of_group = self._client.get_file_info(parent).permission & stat.S_IRWXG
            self._client.set_permission(path, stat.S_IRWXU | of_group)

    def delete_dir(self, path: str) -> None:
        with _os_errors():
            self._client.delete(path, recursive=True)

    delete_file = delete_dir


class _Reader(FileReader):
    def read(self, size: int = -1) -> bytes:
        with _os_errors():
            return super().read(size)


@contextmanager
def _os_errors() -> Iterator[None]:
    """The library raises most failures as a RuntimeError, with the NameNode's Java stack."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(f"HDFS: {str(error).splitlines()[0]}") from None


def _info(status: FileStatus) -> fs.FileInfo:
    kind = fs.FileType.Directory if status.isdir else fs.FileType.File
    nanoseconds = status.modification_time * 10**6
    return fs.FileInfo(status.path, kind, mtime_ns=nanoseconds, size=status.length)
