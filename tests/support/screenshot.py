"""Takes a picture of a report.html."""

import argparse
import struct
import zlib
from pathlib import Path

from browser import Browser


def tighten(png):
    """Chromium compresses for speed, in many chunks."""
    chunks, at = {}, 8
    while at < len(png):
        size, kind = struct.unpack_from(">I4s", png, at)
        chunks[kind] = chunks.get(kind, b"") + png[at + 8 : at + 8 + size]
        at += size + 12
    chunks[b"IDAT"] = zlib.compress(zlib.decompress(chunks[b"IDAT"]), 9)
    return png[:8] + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page")
    parser.add_argument("png")
    parser.add_argument("--width", type=int, default=1200)
    parser.add_argument("--height", type=int, help="by default that of the whole page")
    parser.add_argument("--dark", action="store_true")
    options = parser.parse_args()
    with Browser() as browser:
        browser.open(options.page, options.width, dark=options.dark)
        whole = browser.driver.execute_script("return document.documentElement.scrollHeight")
        browser.resize(options.width, options.height or whole)
        Path(options.png).write_bytes(tighten(browser.driver.get_screenshot_as_png()))


if __name__ == "__main__":
    main()
