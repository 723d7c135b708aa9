"""Files on a disk, on HDFS or in an object store, each written whole or not at all."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from lofar_spark.errors import InputError
from lofar_spark.hdfs import Hdfs

_URL = re.compile(r"(?P<scheme>[a-zA-Z][\w+.-]*)://(?P<host>[^/]*)(?P<path>.*)", re.DOTALL)
_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "hdfs": "hdfs", "viewfs": "viewfs"}
_BUCKET_SCHEMES = ("s3", "s3a", "gs")
VOLUMES = "/Volumes/"
_ACL = "system.posix_acl_access"
_LASTING = {errno.EACCES, errno.EISDIR, errno.ENOENT, errno.ENOSPC, errno.ENOTDIR, errno.EROFS}

retry_io = retry(
    retry=retry_if_exception(lambda e: isinstance(e, OSError) and e.errno not in _LASTING),
    stop=stop_after_attempt(4),
    wait=wait_exponential(multiplier=0.25),
    reraise=True,
)
"""Decorates a call that is safe to repeat after a passing I/O error."""


@dataclass(frozen=True, order=True)
class Location:
    """An absolute path or a URL. It pickles as text, so each process connects for itself."""

    url: str

    @classmethod
    def parse(cls, text: str | os.PathLike[str]) -> "Location":
        location = cls.of_url(os.fspath(text))
        url = _URL.fullmatch(location.url)
        if url is None:
            return cls(os.path.abspath(os.path.expanduser(location.url)))
        # A secret may hold a slash, so what follows a colon is a port only outside a bucket's name.
        has_port = url["scheme"] not in _BUCKET_SCHEMES and re.fullmatch(r"[^:@]*:\d+", url["host"])
        has_password = not has_port and re.match(r"[^/:]*:.*@", url["host"] + url["path"])
        if has_password or re.search(r"\?.*=", url["path"]):
            raise InputError(
                f"a URL that starts with {url['scheme']}:// holds credentials or options, which "
                "would be stored with the run.\nGive them through the environment instead."
            )
        if url["scheme"] in _BUCKET_SCHEMES and not url["host"]:
            raise InputError(f"{location} names no bucket. Write {url['scheme']}://BUCKET/PATH.")
        return cls(f"{url['scheme']}://{url['host']}{url['path'].rstrip('/')}")

    @classmethod
    def of_url(cls, url: str) -> "Location":
        """Hadoop writes a URL with no host as `scheme:/path`. Databricks mounts its volumes."""
        url = re.sub(r"^(file:(//)?(?=/)|dbfs:(//)?(?=/Volumes/))", "", url)
        return cls(re.sub(r"^([a-zA-Z][\w+.-]*):/(?!/)", r"\1:///", url))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return _URL.fullmatch(self.url) is None

    @property
    def is_reachable(self) -> bool:
        """Whether Python can open it. Some stores have a driver only in Hadoop."""
        url = _URL.fullmatch(self.url)
        return url is None or url["scheme"] in _SCHEMES

    def info(self) -> fs.FileInfo:
        filesystem, path = self._resolve()
        return filesystem.get_file_info(path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    @retry_io
    def files(self, *, recursive: bool = False) -> dict[str, fs.FileInfo]:
        """The files in this folder, by their path below it, in order. None if it is missing."""
        filesystem, path = self._resolve()
        found = filesystem.get_file_info(
            fs.FileSelector(path, recursive=recursive, allow_not_found=True)
        )
        below = {info.path[len(path) :].lstrip("/"): info for info in found if info.is_file}
        return dict(sorted(below.items()))

    def open(self) -> pa.NativeFile:
        filesystem, path = self._resolve()
        return filesystem.open_input_file(path)

    @retry_io
    def in_memory(self) -> pa.BufferReader:
        """The whole file, in memory that Arrow owns.

        If one of Arrow's threads frees Python's memory while Python exits, the process aborts.
        """
        with self.open() as file:
            buffer = pa.allocate_buffer(file.size())
            return pa.BufferReader(buffer[: file.readinto(buffer)])

    def read_bytes(self) -> bytes:
        return bytes(self.in_memory().read())

    def read_table(self) -> pa.Table:
        return pq.ParquetFile(self.in_memory()).read()

    @retry_io
    def write_bytes(self, data: bytes | pa.Buffer) -> None:
        if self.is_local:
            with self.writing() as local:
                local.write(data)
            return
        filesystem, path = self._resolve()
        if isinstance(filesystem, Hdfs):
            filesystem.replace(path, data)
            return
        # An object store shows an object only once it is complete.
        with filesystem.open_output_stream(path, compression=None) as file:
            file.write(data)

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """A file to write to, which appears when it is whole. On a disk, that takes no memory."""
        if self.is_local:
            yield from _replacing(Path(self.url))
        else:
            yield (sink := pa.BufferOutputStream())
            self.write_bytes(sink.getvalue())

    def write_table(self, table: pa.Table, **parquet_options: object) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, **parquet_options)
        self.write_bytes(sink.getvalue())

    def make_private(self) -> None:
        """Makes a folder that is open to the group and the ACL of its parent, and no others.

        Executors often run under another account, so the owner alone would be too few. An object
        store has no folders, and its bucket's policy decides.
        """
        filesystem, own_path = self._resolve()
        if isinstance(filesystem, Hdfs):
            filesystem.make_private(own_path)
        if not self.is_local:
            return
        path = Path(self.url)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.mkdir(0o700, exist_ok=True)
        parent = path.parent.stat()
        # Only a member can give a folder to a group, and only Linux keeps an ACL in this way.
        with suppress(OSError):
            os.chown(path, -1, parent.st_gid)
        with suppress(OSError, AttributeError):
            os.setxattr(path, _ACL, os.getxattr(path.parent, _ACL))
        # A Databricks volume has no modes, and its grants decide.
        with suppress(OSError) if self.url.startswith(VOLUMES) else nullcontext():
            path.chmod(parent.st_mode & (stat.S_ISGID | stat.S_IRWXG) | stat.S_IRWXU)

    def delete(self) -> None:
        """Removes this file or folder, if there is one."""
        filesystem, path = self._resolve()
        kind = self.info().type
        if kind == fs.FileType.Directory:
            filesystem.delete_dir(path)
        elif kind == fs.FileType.File:
            filesystem.delete_file(path)

    def _resolve(self) -> tuple[fs.FileSystem | Hdfs, str]:
        url = _URL.fullmatch(self.url)
        if url is None:
            return fs.LocalFileSystem(), self.url
        if not self.is_reachable:
            raise InputError(
                f"{self} cannot be opened from Python.\n"
                f"Use a path on a shared disk, or one of: {', '.join(_SCHEMES)}."
            )
        filesystem, root = _connect(f"{_SCHEMES[url['scheme']]}://{url['host']}")
        return filesystem, root.rstrip("/") + url["path"]


def s3_endpoint() -> str | None:
    """A private S3 server, named as the AWS tools expect."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


@cache
def _connect(root_url: str) -> tuple[fs.FileSystem | Hdfs, str]:
    if root_url.startswith("s3://") and (endpoint := s3_endpoint()):
        return fs.S3FileSystem(endpoint_override=endpoint), root_url.removeprefix("s3://")
    if root_url.startswith(("hdfs://", "viewfs://")):
        return Hdfs(root_url), ""
    filesystem, root = fs.FileSystem.from_uri(root_url)
    return filesystem, root


def _replacing(path: Path) -> Iterator[BinaryIO]:
    staged = path.with_name(f".{uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with staged.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        staged.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        if staged.exists():
            staged.unlink()
