"""The ways in which a stored file is spoilt."""


def emptied(path):
    path.write_bytes(b"")


def truncated(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def garbled(path):
    """Keeps the file's size and both its ends."""
    whole = path.read_bytes()
    start, stop = len(whole) // 20, len(whole) * 2 // 3
    path.write_bytes(whole[:start] + bytes(b ^ 0xA5 for b in whole[start:stop]) + whole[stop:])


DAMAGES = [emptied, truncated, garbled]
