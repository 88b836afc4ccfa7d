"""Messages of wire.proto and journals' frames, with contents that no agent would send."""

import ctypes
import re
import struct

from product import ROOT

SECOND = 10**9
START_NS = 1000 * SECOND

_xxhash = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
_xxhash.restype, _xxhash.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]

_SCHEMA = {
    message: {name: (kind, int(number)) for kind, name, number in fields}
    for path in (ROOT / "proto").glob("*.proto")
    for message, body in re.findall(r"^message (\w+) {(.*?)^}", path.read_text(), re.M | re.S)
    for fields in [re.findall(r"(\w+) (\w+) = (\d+);", body)]
}


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def pack(message, **values):
    """A value is a number, text, packed bytes, a dict for a message, or a list of such."""
    parts = []
    for name, items in values.items():
        kind, number = _SCHEMA[message][name]
        for item in items if isinstance(items, list) else [items]:
            item = pack(kind, **item) if isinstance(item, dict) else item
            item = item.encode() if isinstance(item, str) else item
            if isinstance(item, bytes):
                parts += [varint(8 * number + 2), varint(len(item)), item]
            elif kind in ("fixed64", "double"):
                parts += [
                    varint(8 * number + 1),
                    struct.pack("<Q" if kind[0] == "f" else "<d", item),
                ]
            else:
                parts += [
                    varint(8 * number),
                    varint(2 * item ^ item >> 63 if kind[0] == "s" else item),
                ]
    return b"".join(parts)


def zstd(data, zeros=0, claimed=None):
    """A zstd frame of `data` and then `zeros` zero bytes, which take no room."""
    size, step = len(data) + zeros, 1 << 17
    blocks = [
        (0, len(data[at : at + step]), data[at : at + step]) for at in range(0, len(data), step)
    ]
    blocks += [(1, min(step, zeros - at), b"\0") for at in range(0, zeros, step)]
    head = struct.pack("<IBQ", 0xFD2FB528, 0xE0, size if claimed is None else claimed)
    return head + b"".join(
        (8 * length + 2 * kind + (number == len(blocks))).to_bytes(3, "little") + content
        for number, (kind, length, content) in enumerate(blocks, start=1)
    )


def batch(body, number=1, agent=1, time_ns=START_NS, **more):
    """A Batch from an agent whose clock is the coordinator's. `body` may be compressed already."""
    body = body if isinstance(body, bytes) else zstd(pack("BatchBody", **body))
    probe = {"sent_ns": time_ns - 10, "coordinator_ns": time_ns - 5, "round_trip_ns": 10}
    return {"agent": agent, "number": number, "body": body, "probes": [probe], **more}


def frame(time_ns=START_NS, version=1, **fields):
    payload = pack("Frame", **fields)
    check = _xxhash(payload, len(payload))
    header = struct.pack("<4sIQQI", b"RWJ\xf1", version, time_ns, check, len(payload))
    return header + struct.pack("<I", _xxhash(header, len(header)) % 2**32) + payload


def frames_of(journal):
    """The bytes of each frame of a sound segment."""
    at = 0
    while at < len(journal):
        end = at + 32 + struct.unpack_from("<I", journal, at + 24)[0]
        yield journal[at:end]
        at = end


def recording(folder, *frames, name="00000001.rwj"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(b"".join(frames))
    return folder
