"""The little of the 64-bit ELF format that cubins and shared libraries need here."""

import ctypes
import struct


def image_at(address):
    """The driver is given no length, so the header must say where the image ends."""
    programs, table, *sizes = struct.unpack_from("<QQ6xHHHH", ctypes.string_at(address, 64), 0x20)
    return ctypes.string_at(address, max(programs + sizes[0] * sizes[1], table + sizes[2] * sizes[3]))


def sections(image):
    table, size, count, names = struct.unpack_from("<Q10xHHH", image, 0x28)
    rows = [struct.unpack_from("<I20xQQ", image, table + number * size) for number in range(count)]
    contents = [memoryview(image)[start : start + length] for _, start, length in rows]
    text = bytes(contents[names])
    return {_name(text, row[0]): content for row, content in zip(rows, contents, strict=True)}


def symbols(image):
    """The offset of each, those that the library does not export included."""
    found = sections(image)
    text = bytes(found[".strtab"])
    return {_name(text, at): value for at, value in struct.iter_unpack("<I4xQ8x", found[".symtab"])}


def _name(text, at):
    return text[at : text.index(0, at)].decode()
