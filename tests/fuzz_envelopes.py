"""Coverage-guided fuzzing of every kind of envelope, outside CI. It needs `pip install atheris`.

python -m tests.fuzz_envelopes -max_total_time=600
"""

import resource
import struct
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["chary"]):
    from chary.core.stored import kind_of
    from tests.envelopes import KINDS, VECTORS, refused_or_canonical, with_checksum


def try_input(data):
    kind = KINDS.get(kind_of(data))
    if kind is None:
        return
    refused_or_canonical(kind, data)
    # Mend the lengths too, so that insertions and deletions get as far as the decoder.
    body = len(data) - 20 - data[5] - 4
    arrays = struct.unpack_from("<Q", data, 12)[0]
    if arrays <= body:
        data = data[:8] + struct.pack("<I", body - arrays) + data[12:]
        refused_or_canonical(kind, with_checksum(data))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
    with tempfile.TemporaryDirectory() as corpus:
        for number, path in enumerate(VECTORS.glob("*/*.chary")):
            Path(corpus, str(number)).write_bytes(path.read_bytes())
        atheris.Setup([*sys.argv, "-timeout=20", corpus], try_input)
        atheris.Fuzz()
