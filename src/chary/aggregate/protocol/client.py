"""The client's side of a round (Bonawitz et al., CCS 2017). It takes and returns bytes."""

import hashlib
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from chary.aggregate.crypto import shamir
from chary.aggregate.encoding.contribution import Contribution
from chary.aggregate.errors import Refused
from chary.aggregate.membership.identity import Identity
from chary.aggregate.membership.roster import KEY_BYTES, Roster
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol import derivation, masks, messages
from chary.aggregate.protocol.derivation import Derivation
from chary.aggregate.protocol.ledger import Ledger
from chary.aggregate.protocol.link import Link
from chary.aggregate.protocol.messages import SHARE_BYTES, Keys, Parcels, Stage, Upload
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.stored import Buffer, Kind

_MASKED_WITH_YOU = b"masked"


@dataclass(repr=False)
class _Neighbour:
    link: Link
    mask_key: bytes
    shares: bytes = b""  # Of its seed, then of its masking key.
    survived: bool = False


@dataclass(repr=False)
class _Round:
    """All that a client holds between stages. After upload, `neighbours` are those masked with."""

    serial: int
    answered: Stage
    seal_secret: bytes
    mask_secret: bytes
    seed: bytes
    neighbours: dict[int, _Neighbour] = field(default_factory=dict)
    update_digest: bytes = b""
    survivors_digest: bytes = b""


SUSPENDED = Kind("aggregate-suspended", 1, _Round, max_bytes=1 << 20, secret=True)


class Client:
    """One site. It trusts its own roster and plan, and nothing that the coordinator says.

    Give a `FileLedger` if the identity outlives this object.
    """

    def __init__(
        self, identity: Identity, roster: Roster, plan: Plan, ledger: Ledger | None = None
    ) -> None:
        self.position = roster.position(identity.public)
        self.federation = derivation.federation(roster, plan)
        self._identity, self._roster, self._plan = identity, roster, plan
        self._ledger = ledger or Ledger()
        self._tolerance = plan.tolerance
        self._wary = plan.tolerance.coordinator == "lying"
        self._round: _Round | None = None

    def answer(
        self, stage: Stage, request: Buffer, contribution: Contribution | None = None
    ) -> bytes:
        """Answer the coordinator's request. The upload stage needs the `contribution`.

        Raises `Refused` if the request is unsafe, and then forgets the round's secrets.
        """
        stage = Stage(stage)
        if stage is Stage.UPLOAD and (contribution is None or contribution.plan != self._plan):
            raise InputError("The upload stage needs a contribution made under this client's plan.")
        state, self._round = self._round, None
        if stage is Stage.KEYS:
            return self._advertise(request)
        order = messages.stages(self._plan)
        if state is None or stage not in order or order[order.index(stage) - 1] != state.answered:
            raise Refused(f"This client is not at the {stage} stage of a round.")
        self._claim(state.serial, stage)
        if stage is Stage.UNMASK:
            return self._unmask(state, request)
        if stage is Stage.SHARES:
            reply = self._share(state, request)
        elif stage is Stage.CONFIRM:
            reply = self._confirm(state, request)
        else:
            assert contribution is not None
            reply = self._upload(state, request, contribution)
        state.answered, self._round = stage, state
        return reply

    def suspend(self) -> bytes:
        """Hand over the open round's secrets, for another process with the same ledger."""
        state, self._round = self._round, None
        return SUSPENDED.pack(state) if state else b""

    def resume(self, suspended: bytes) -> None:
        self._round = SUSPENDED.unpack(suspended) if suspended else None

    def _advertise(self, request: Buffer) -> bytes:
        invitation = messages.INVITATION.unpack(request)
        for what, theirs, ours in [
            ("roster", invitation.roster, self._roster.fingerprint),
            ("plan", invitation.plan, self._plan.fingerprint),
        ]:
            if theirs != ours:
                raise Refused(f"The coordinator uses {what} {theirs}, and this client pins {ours}.")
        self._claim(invitation.serial, Stage.KEYS)
        coins = Coins()
        seal_secret, mask_secret, seed = (coins.token(KEY_BYTES) for _ in range(3))
        state = _Round(invitation.serial, Stage.KEYS, seal_secret, mask_secret, seed)
        derive = self._derivation(state)
        public = (
            derivation.public_key(X25519PrivateKey.from_private_bytes(seal_secret)),
            derivation.public_key(X25519PrivateKey.from_private_bytes(mask_secret)),
            derive.seed_digest(seed),
        )
        signature = self._identity.sign(derive.keys_statement(*public))
        self._round = state
        return messages.KEYS.pack(Keys(self.position, *public, signature))

    def _share(self, state: _Round, request: Buffer) -> bytes:
        directory = messages.DIRECTORY.unpack(request).keys
        graph = self._roster.neighbours(self.position, self._tolerance.neighbours)
        holders = {peer: holder for holder, peer in enumerate(graph)}
        self._require_neighbours({keys.client for keys in directory}, set(holders), "keys")
        derive = self._derivation(state)
        secret = X25519PrivateKey.from_private_bytes(state.seal_secret)
        rows = shamir.split(
            state.seed + state.mask_secret, len(graph), self._tolerance.threshold, Coins()
        )
        sealed = {}
        for keys in directory:
            peer = keys.client
            if self._wary:
                statement = derive.keys_statement(keys.seal_key, keys.mask_key, keys.seed_digest)
                self._roster[peer].verify(keys.signature, statement)
            shared = derivation.agree(secret, keys.seal_key)
            link = Link(self.position, peer, derive.link_keys(shared, self.position, peer))
            state.neighbours[peer] = _Neighbour(link, keys.mask_key)
            sealed[peer] = link.seal(rows[holders[peer]].tobytes())
        state.seal_secret = b""
        return messages.PARCELS.pack(Parcels(sealed))

    def _upload(self, state: _Round, request: Buffer, contribution: Contribution) -> bytes:
        sealed = messages.PARCELS.unpack(request).sized(messages.SEALED_BYTES)
        self._require_neighbours(set(sealed), set(state.neighbours), "shares")
        state.neighbours = {peer: state.neighbours[peer] for peer in sealed}
        derive = self._derivation(state)
        subject = derivation.subject(contribution.task_digest, contribution.metric_names)
        secret = X25519PrivateKey.from_private_bytes(state.mask_secret)
        pads = [derive.self_mask(state.seed, self.position, subject)]
        for peer, neighbour in state.neighbours.items():
            neighbour.shares = neighbour.link.open(sealed[peer])
            shared = derivation.agree(secret, neighbour.mask_key)
            pads.append(derive.pair_mask(shared, self.position, peer, subject))
        state.mask_secret = state.seed = b""
        lanes, state.update_digest = contribution.take(), contribution.digest
        masks.apply(lanes, pads)
        receipts = {
            peer: neighbour.link.vouch(_MASKED_WITH_YOU)
            for peer, neighbour in state.neighbours.items()
            if self._wary
        }
        values = contribution.layout.pack(lanes.values)
        upload = Upload(values, lanes.tally, contribution.metric_names, Parcels(receipts))
        return messages.UPLOAD.pack(upload)

    def _confirm(self, state: _Round, request: Buffer) -> bytes:
        self._accept_survivors(state, request)
        tags = {
            peer: neighbour.link.vouch(state.survivors_digest)
            for peer, neighbour in state.neighbours.items()
            if neighbour.survived
        }
        return messages.PARCELS.pack(Parcels(tags))

    def _unmask(self, state: _Round, request: Buffer) -> bytes:
        """Per neighbour, the share of one secret. The other is forgotten with the round."""
        if self._wary:
            tags = messages.PARCELS.unpack(request).items
            agreeing = sum(
                neighbour.link.vouched(state.survivors_digest, tags.get(peer))
                for peer, neighbour in state.neighbours.items()
            )
            if agreeing < self._tolerance.threshold:
                raise Refused(
                    f"Only {agreeing} neighbours confirm the survivor list that this client saw; "
                    f"it needs {self._tolerance.threshold}."
                )
        else:
            self._accept_survivors(state, request)
        if state.update_digest:
            self._ledger.release(self.federation, state.update_digest, state.survivors_digest)
        shares = {
            peer: neighbour.shares[:SHARE_BYTES]
            if neighbour.survived
            else neighbour.shares[SHARE_BYTES:]
            for peer, neighbour in state.neighbours.items()
        }
        return messages.PARCELS.pack(Parcels(shares))

    def _accept_survivors(self, state: _Round, request: Buffer) -> None:
        """Every listed neighbour must share a mask with this client, in both directions.

        Otherwise a coordinator could split off a small group by withholding shares.
        """
        survivors = messages.SURVIVORS.unpack(request)
        listed = survivors.bits(len(self._roster))
        if not listed[self.position]:
            raise Refused("This client uploaded, yet it is not on the survivor list.")
        if (count := int(listed.sum())) < self._tolerance.fewest:
            raise Refused(
                f"The list has {count} survivors; the plan needs {self._tolerance.fewest}."
            )
        for peer in self._roster.neighbours(self.position, self._tolerance.neighbours):
            if not listed[peer]:
                continue
            neighbour, receipt = state.neighbours.get(peer), survivors.receipts.items.get(peer)
            if not neighbour or (
                self._wary and not neighbour.link.vouched(_MASKED_WITH_YOU, receipt)
            ):
                raise Refused(
                    f"{self._roster[peer].name} is listed as a survivor, "
                    "but shares no mask with this client."
                )
            neighbour.survived = True
        state.survivors_digest = hashlib.sha256(survivors.bitmap).digest()

    def _require_neighbours(self, offered: set[int], allowed: set[int], what: str) -> None:
        if not offered <= allowed:
            raise Refused(f"The coordinator passed on {what} from a client that is no neighbour.")
        if len(offered) < self._tolerance.threshold:
            raise Refused(
                f"Only {len(offered)} neighbours sent {what}; "
                f"the plan needs {self._tolerance.threshold}."
            )

    def _claim(self, serial: int, stage: Stage) -> None:
        privacy = self._plan.privacy
        self._ledger.claim(self.federation, serial, stage, privacy.rounds if privacy else None)

    def _derivation(self, state: _Round) -> Derivation:
        return Derivation(self._roster, self._plan, state.serial)
