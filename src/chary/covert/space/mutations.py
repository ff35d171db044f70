"""Names such as A12G, which say that position 12 changes from alanine to glycine."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
_THREE_LETTERS = "Ala Arg Asn Asp Cys Gln Glu Gly His Ile Leu Lys Met Phe Pro Ser Thr Trp Tyr Val"
_LETTER = dict(zip(_THREE_LETTERS.split(), AMINO_ACIDS, strict=True))
_RESIDUE = f"{'|'.join(_LETTER)}|[{AMINO_ACIDS}]"
_NAME = re.compile(
    rf"([A-Za-z]+\d?[:_]|p\.)?({_RESIDUE})(\d{{1,6}})({_RESIDUE}|\*|Ter|del)", re.ASCII
)


class Mutation(NamedTuple):
    chain: str
    position: int
    before: str
    after: str

    @property
    def site(self) -> str:
        return f"{self.chain}{self.before}{self.position}"


def mutation(name: str) -> Mutation | None:
    """What a name such as A12G, Ala12Gly or H:A12del says, or None for any other name."""
    if not (found := _NAME.fullmatch(name.strip())):
        return None
    chain, before, position, after = found.groups("")
    return Mutation(chain, int(position), _LETTER.get(before, before), _LETTER.get(after, after))


def usual_case(name: str) -> str:
    """A12G for a12g, and Ala12Gly for ALA12GLY."""
    return re.sub(r"(?<![a-z])(?!p\.|del$)[a-z]", lambda start: start[0].upper(), name.lower())


def sites(names: Sequence[str]) -> dict[str, list[int]]:
    """For each site, the positions in `names` of its mutations."""
    found = defaultdict(list)
    for factor, name in enumerate(names):
        if parsed := mutation(name):
            found[parsed.site].append(factor)
    return dict(found)
