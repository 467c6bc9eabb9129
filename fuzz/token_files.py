"""Megatron's indexes and flat files' headers, against a plain reading of the format and `np.load`."""

import io
import struct
from itertools import pairwise

import numpy as np

import feedline as fl
from fuzz.harness import BAD, indexed, knobs, pick, same
from tests.token_files.writing import ids_of, joined, llm_c_bytes, pair_bytes

WORDS = [struct.pack("<q", number) for number in (0, 1, 2, -1, -2, 1 << 31, 1 << 62, (1 << 63) - 1)]
WORDS += [b"'|O'", b"'>i2'", b"'<f2'", b"[('a', '<i4')]", b"True", b"-1", b"(", b")", b",", b"9" * 20, b"\x1b", b"3L"]
DOCUMENTS = [[11, 12, 13, 14, 15], [], [16], [17, 18, 19], [20, 21, 22]]
TOKENS = joined(DOCUMENTS)
TYPES = ["uint16", "int64", "float32"]
FORMATS = {1: "B", 2: "b", 3: "h", 4: "i", 5: "q", 6: "f", 7: "f", 8: "H", 9: "I", 10: "Q"}


def seeds():
    layouts = [{}, {"sentence": 2}, {"sentence": 2, "modes": True}, {"entries": [0]}, {"entries": [0, 2]}]
    found = [bytes([0, n]) + pair_bytes(DOCUMENTS, TYPES[n], **each)[1] for n in range(3) for each in layouts]
    for array in (TOKENS, TOKENS.reshape(3, 4), TOKENS.astype(">i4"), TOKENS.astype("f4"), TOKENS.reshape(3, 4).T):
        for version in (1, 2):
            np.lib.format.write_array(file := io.BytesIO(), array, (version, 0))
            found.append(b"\1\0" + file.getvalue())
    return [*found, b"\1\0" + llm_c_bytes(TOKENS)]


def check(data, folder):
    is_flat, type_knob, content = knobs(data, 2)
    if is_flat % 2:
        _check_flat(content, folder / "a.npy")
    else:
        _check_pair(content, TOKENS.astype(pick(TYPES, type_knob)).tobytes(), folder)


def _check_flat(content, path):
    path.write_bytes(content)
    found = indexed(fl.tokens(path, length=1))
    if found is not None and BAD not in found:
        is_npy = content.startswith(b"\x93")
        # Its own reader is stricter about a version's minor number and a header's encoding, which change no token.
        array = np.load(io.BytesIO(content[:6] + bytes([min(content[6], 2), 0]) + content[8:])) if is_npy else None
        expected = array.ravel() if is_npy else np.frombuffer(content, "<u2", offset=1024)
        assert ids_of(found) == [[token] for token in expected.tolist()], "the tokens differ"


def _check_pair(index, tokens, folder):
    (folder / "a.idx").write_bytes(index)
    (folder / "a.bin").write_bytes(tokens)
    found = indexed(fl.megatron(folder / "a"))
    if found is None:
        return
    if BAD in found:
        try:
            fl.megatron(folder / "a").count_tokens()
        except fl.DataError:
            return
        assert index[17] in (6, 7, 10), "the lengths of a damaged index are taken"  # Else a token may be no id.
    else:
        assert same(ids_of(found), _documents(index, tokens)), "the documents differ"
        assert ids_of(fl.megatron(folder / "a").stream(lanes=1)) == ids_of(found), "a stream gives other documents"


def _documents(index, tokens):
    """Each from its first sequence's offset to the next document's."""
    code, count = struct.unpack_from("<BQ", index, 17)
    start, entries = (26, 0) if len(index) == 26 + 12 * count else (34, struct.unpack_from("<Q", index, 26)[0])
    numbers = struct.unpack_from(f"<{count + entries}q", index, start + 4 * count)
    offsets, edges = [*numbers[:count], len(tokens)], list(numbers[count:]) or [0]
    edges += range(edges[-1] + 1, count + 1)
    runs = [tokens[offsets[first] : offsets[beyond]] for first, beyond in pairwise(edges)]
    assert b"".join(runs) == tokens, "tokens are lost"
    return [[int(token) for (token,) in struct.iter_unpack(f"<{FORMATS[code]}", run)] for run in runs]
