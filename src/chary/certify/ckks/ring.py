"""A SEAL context, and the conversion of its objects to and from bytes.

SEAL's own serialization is compressed, and its loader inflates whatever it is given without a
limit. So nothing that a peer sent reaches it as it came. Only coefficients and seeds travel, packed
to the width of their primes, and the receiver puts SEAL's uncompressed framing around them.

SEAL reads and writes only paths. Everything that passes through one here is public.
"""

import io
import struct
import tempfile
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from chary.certify.ckks.library import seal
from chary.certify.ckks.parameters import (
    CONJUGATION,
    PUBLIC,
    RELINEARIZATION,
    SEED_BYTES,
    KeySpec,
    Parameters,
)
from chary.core.errors import InputError
from chary.core.types import Words

Packed = NDArray[np.uint8]
Ciphertext = Any  # SEAL's bindings carry no types

_HEADER = struct.Struct("<HBBBBHQ")  # magic, own size, version (two), compression, reserved, size
_CIPHERTEXT = struct.Struct(
    "<4Q?QQQdQ"
)  # level id, NTT form, polynomials, degree, primes, scale, 1
_COUNT = struct.Struct("<Q")
_BEFORE_WORDS = _CIPHERTEXT.size + _HEADER.size + _COUNT.size
_BLAKE2XB = b"\x01"


def _header(body_bytes: int) -> bytes:
    own = seal.Serialization.SEALHeader()
    version = own.version_major, own.version_minor
    return _HEADER.pack(own.magic, _HEADER.size, *version, 0, 0, _HEADER.size + body_bytes)


def pack(polynomial: Words, primes: tuple[int, ...]) -> Packed:
    """Each prime's residues as planes of whole bytes, then planes of single bits."""
    planes: list[Packed] = []
    for residues, prime in zip(polynomial, primes, strict=True):
        whole, rest = divmod(prime.bit_length(), 8)
        octets = residues.view(np.uint8).reshape(-1, 8).T
        planes += [*octets[:whole], *(np.packbits(octets[whole] & 1 << bit) for bit in range(rest))]
    return np.concatenate(planes)


def unpack(packed: Packed, primes: tuple[int, ...], degree: int) -> Words:
    octets = np.zeros((len(primes), degree, 8), np.uint8)
    source = io.BytesIO(packed.data)
    for residues, prime in zip(octets, primes, strict=True):
        whole, rest = divmod(prime.bit_length(), 8)
        for place in range(whole):
            residues[:, place] = np.frombuffer(source.read(degree), np.uint8)
        bits = np.unpackbits(np.frombuffer(source.read(rest * degree // 8), np.uint8))
        residues[:, whole] = sum(
            plane << bit for bit, plane in enumerate(bits.reshape(rest, degree))
        )
    return octets.view("<u8")[..., 0]


class Ring:
    """SEAL's context for some parameters, always with its 128-bit security check on.

    Every scale is held at 1, so slots are plain magnitudes, and the circuit tracks their units.
    """

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.degree, self.primes = parameters.degree, parameters.primes
        chosen = seal.EncryptionParameters(seal.SCHEME_TYPE.CKKS)
        chosen.set_poly_modulus_degree(self.degree)
        chosen.set_coeff_modulus([seal.Modulus(prime) for prime in self.primes])
        if not all(modulus.is_prime() for modulus in chosen.coeff_modulus()):
            raise InputError("The card's modulus has a factor that is not prime.")
        self.context = seal.SEALContext(chosen, True, seal.SEC_LEVEL_TYPE.TC128)
        if not self.context.parameters_set():
            raise InputError(f"SEAL refuses the card: {self.context.parameters_error_message()}.")
        self.encoder = seal.CKKSEncoder(self.context)
        self.level_ids: dict[int, list[int]] = {}
        data = self.context.key_context_data()
        while data:
            self.level_ids[data.chain_index() + 1] = data.parms_id()
            data = data.next_context_data()

    def encode(self, pattern: NDArray[Any], level: int, into: Any = None) -> Any:
        """The plaintext whose slots repeat `pattern`."""
        plaintext = seal.Plaintext() if into is None else into
        values = np.tile(pattern, self.parameters.slots // len(pattern))
        self.encoder.encode(values.tolist(), self.level_ids[level], 1.0, plaintext)
        return plaintext

    def galois_element(self, step: int) -> int:
        return 2 * self.degree - 1 if step == CONJUGATION else pow(3, step, 2 * self.degree)

    def pack_ciphertext(self, ciphertext: Ciphertext) -> Packed:
        primes = self.primes[: ciphertext.coeff_modulus_size()]
        halves = self._words(_saved(ciphertext), 0, 2 * len(primes)).reshape(2, len(primes), -1)
        return np.concatenate([pack(half, primes) for half in halves])

    def unpack_ciphertext(self, packed: Packed, level: int) -> Ciphertext:
        _expect(packed, self.parameters.ciphertext_bytes(level), "ciphertext")
        halves = [unpack(half, self.primes[:level], self.degree) for half in np.split(packed, 2)]
        return self._loaded(seal.Ciphertext(), self._framed(np.stack(halves), level))

    def pack_fresh(self, seeded: Any, level: int) -> Packed:
        """Pack what `encrypt_symmetric` returns."""
        return self._pack_seeded(_saved(seeded), 0, level, self.primes[:level])

    def unpack_fresh(self, packed: Packed, level: int) -> Ciphertext:
        _expect(packed, self.parameters.fresh_bytes(level), "ciphertext")
        words = unpack(packed[SEED_BYTES:], self.primes[:level], self.degree)
        framed = self._framed(words, level, packed[:SEED_BYTES].tobytes())
        return self._loaded(seal.Ciphertext(), framed)

    def pack_key(self, seeded: Any, spec: KeySpec) -> Packed:
        """Pack a newly made key, without the digits and primes above the level that it serves."""
        saved, count = _saved(seeded), len(self.primes)
        first = 32 + _COUNT.size * (self._key_index(spec) + 2) + _HEADER.size
        primes = self.parameters.key_primes(spec.level)
        return np.concatenate(
            [
                self._pack_seeded(saved, first + digit * self._digit_bytes(), count, primes)
                for digit in range(spec.level)
            ]
        )

    def unpack_key(self, packed: Packed, spec: KeySpec) -> Any:
        _expect(packed, self.parameters.key_bytes(spec), "key")
        if spec.step == PUBLIC:
            return self._public_key(self.unpack_fresh(packed, spec.level), spec.level)
        index, count = self._key_index(spec), len(self.primes)
        start = struct.pack(f"<5Q{8 * index}xQ", *self.level_ids[count], index + 1, count - 1)
        primes = self.parameters.key_primes(spec.level)

        def pieces() -> Iterator[Any]:
            yield _header(len(start) + (count - 1) * self._digit_bytes()) + start
            for digit in np.split(packed, spec.level) + [None] * (count - 1 - spec.level):
                # Key switching never reads what was left out, so zeros can stand in for it.
                words, seed = np.zeros((count, self.degree), "<u8"), bytes(SEED_BYTES)
                if digit is not None:
                    words[[*range(spec.level), -1]] = unpack(
                        digit[SEED_BYTES:], primes, self.degree
                    )
                    seed = digit[:SEED_BYTES].tobytes()
                yield from self._framed(words, count, seed)

        keys = seal.RelinKeys() if spec.step == RELINEARIZATION else seal.GaloisKeys()
        return self._loaded(keys, pieces())

    def _public_key(self, zero: Ciphertext, level: int) -> Any:
        """A public key is an encryption of zero. Encrypting below `level` reads no other primes."""
        words = np.zeros((2, len(self.primes), self.degree), "<u8")
        words[:, :level] = self._words(_saved(zero), 0, 2 * level).reshape(2, level, -1)
        return self._loaded(seal.PublicKey(), self._framed(words, len(self.primes)))

    def _key_index(self, spec: KeySpec) -> int:
        return self.galois_element(spec.step) // 2

    def _digit_bytes(self) -> int:
        words = 8 * len(self.primes) * self.degree
        return 2 * _HEADER.size + _BEFORE_WORDS + words + len(_BLAKE2XB) + SEED_BYTES

    def _words(self, saved: bytes, start: int, rows: int) -> Words:
        start += _BEFORE_WORDS
        if _COUNT.unpack_from(saved, start - _COUNT.size) != (rows * self.degree,):
            raise RuntimeError("This version of SEAL has a serialization that Chary does not know.")
        return np.frombuffer(saved, "<u8", rows * self.degree, start).reshape(rows, -1)

    def _pack_seeded(self, saved: bytes, start: int, rows: int, primes: tuple[int, ...]) -> Packed:
        words = self._words(saved, start, rows)
        seed_at = start + _BEFORE_WORDS + words.nbytes + _HEADER.size + len(_BLAKE2XB)
        kept = words[[self.primes.index(prime) for prime in primes]]
        return np.append(np.frombuffer(saved, np.uint8, SEED_BYTES, seed_at), pack(kept, primes))

    def _framed(self, words: Words, level: int, seed: bytes = b"") -> list[Any]:
        """A ciphertext as SEAL would save it: both polynomials, or the first and a seed."""
        before = (
            _CIPHERTEXT.pack(*self.level_ids[level], True, 2, self.degree, level, 1.0, 1)
            + _header(_COUNT.size + words.nbytes)
            + _COUNT.pack(words.size)
        )
        after = seed and _header(len(_BLAKE2XB + seed)) + _BLAKE2XB + seed
        return [_header(len(before) + words.nbytes + len(after)) + before, words.data, after]

    def _loaded(self, target: Any, pieces: Iterable[Any]) -> Any:
        with tempfile.TemporaryDirectory(prefix="chary-") as folder:
            path = Path(folder, "public")
            with path.open("wb") as file:
                file.writelines(pieces)
            try:
                target.load(self.context, str(path))
            except (RuntimeError, ValueError) as error:
                raise InputError(f"A ciphertext or key is not valid: {error}.") from None
        return target


def _saved(public: Any) -> bytes:
    """What SEAL writes after its header, inflated."""
    with tempfile.TemporaryDirectory(prefix="chary-") as folder:
        path = Path(folder, "public")
        public.save(str(path))
        with path.open("rb") as file:
            file.seek(_HEADER.size)
            return zstandard.ZstdDecompressor().stream_reader(file).read()


def _expect(packed: Packed, size: int, what: str) -> None:
    if packed.shape != (size,):
        raise InputError(f"A {what} has {packed.size:,} bytes, where the card calls for {size:,}.")


@lru_cache(maxsize=2)
def ring_for(parameters: Parameters) -> Ring:
    """A shared ring. A large one takes a second to make, and hundreds of megabytes."""
    return Ring(parameters)
