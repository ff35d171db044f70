"""The client's side of a round (Bonawitz et al., CCS 2017). It takes and returns bytes."""

import hashlib

import numpy as np

from chary.aggregate.crypto import shamir
from chary.aggregate.encoding.contribution import Contribution
from chary.aggregate.errors import NotScheduled, Refused
from chary.aggregate.membership.identity import Identity
from chary.aggregate.membership.roster import KEY_BYTES, Roster
from chary.aggregate.membership.seating import Seating, seating
from chary.aggregate.planning.plans import Plan
from chary.aggregate.protocol import derivation, masks, messages
from chary.aggregate.protocol.derivation import Derivation
from chary.aggregate.protocol.ledger import Ledger
from chary.aggregate.protocol.link import Link
from chary.aggregate.protocol.messages import SHARE_BYTES, Keys, Parcels, Stage, Upload
from chary.aggregate.protocol.state import SUSPENDED, Neighbour, OpenRound
from chary.core.errors import InputError
from chary.core.randomness import Coins
from chary.core.stored import Buffer


class Client:
    """One site. It trusts its own roster and plan, and nothing that the coordinator says.

    Args:
        identity: The site's secret identity.
        roster: The roster that it has checked.
        plan: The plan that it has read.
        ledger: Give a `FileLedger` if the identity outlives this object.
        accept: The roster's fingerprint, to take part though that roster may expose someone.

    Attributes:
        position: Its place on the roster.
        contributed: Whether its latest upload held its update. If its group already lacked a
            member, it sent none.
    """

    def __init__(
        self,
        identity: Identity,
        roster: Roster,
        plan: Plan,
        ledger: Ledger | None = None,
        *,
        accept: str | None = None,
    ) -> None:
        self.position = roster.position(identity.public)
        self.federation = derivation.federation(roster, plan)
        self.contributed = False
        self._identity, self._roster, self._plan = identity, roster, plan
        self._ledger, self._accepts = ledger or Ledger(), accept == roster.fingerprint
        self._tolerance = plan.tolerance
        self._wary = plan.tolerance.coordinator == "lying"
        self._round: OpenRound | None = None

    def check(self) -> None:
        """Raise `Refused` if this site may not take part. Call it to find out before training.

        The keys stage checks again: the privacy budget must cover another upload, and the
        roster must expose nobody in this site's group, unless that was accepted.
        """
        self._ledger.admit(self._identity.name, self._roster, self._plan, accepts=self._accepts)

    def answer(
        self, stage: Stage, request: Buffer, contribution: Contribution | None = None
    ) -> bytes:
        """Answer the coordinator's request.

        Args:
            stage: The stage that the coordinator has opened.
            request: What it sent.
            contribution: For the upload stage, this site's input.

        Raises:
            Refused: If the request is unsafe. The round's secrets are then forgotten.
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
        self._ledger.claim(self.federation, state.serial, stage, self._plan)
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
        """Take over the round that `suspend` handed over as `suspended`."""
        self._round = SUSPENDED.unpack(suspended) if suspended else None

    def _advertise(self, request: Buffer) -> bytes:
        invitation = messages.INVITATION.unpack(request)
        for what, theirs, ours in [
            ("roster", invitation.roster, self._roster.fingerprint),
            ("plan", invitation.plan, self._plan.fingerprint),
        ]:
            if theirs != ours:
                raise Refused(f"The coordinator uses {what} {theirs}, and this client pins {ours}.")
        coins = Coins()
        seal_secret, mask_secret, seed = (coins.token(KEY_BYTES) for _ in range(3))
        state = OpenRound(
            invitation.serial, invitation.round, Stage.KEYS, seal_secret, mask_secret, seed
        )
        if self.position not in self._seating(state):
            raise NotScheduled(f"Round {state.number} is not this client's turn.")
        self.check()
        self._ledger.claim(self.federation, state.serial, Stage.KEYS, self._plan)
        derive = self._derivation(state)
        public = (
            derivation.public_key(seal_secret),
            derivation.public_key(mask_secret),
            derive.seed_digest(seed),
        )
        signature = self._identity.sign(derive.keys_statement(*public))
        self._round = state
        return messages.KEYS.pack(Keys(self.position, *public, signature))

    def _share(self, state: OpenRound, request: Buffer) -> bytes:
        directory, seats = messages.DIRECTORY.unpack(request).keys, self._seating(state)
        holders = {peer: holder for holder, peer in enumerate(seats.neighbours(self.position))}
        partners = set(seats.group(self.position)) - {self.position}
        offered = {keys.client for keys in directory}
        self._require_neighbours(offered - (partners - holders.keys()), set(holders), "keys")
        derive = self._derivation(state)
        rows = shamir.split(
            state.seed + state.mask_secret, len(holders), self._tolerance.threshold, Coins()
        )
        sealed = {}
        for keys in directory:
            peer = keys.client
            if self._wary:
                statement = derive.keys_statement(keys.seal_key, keys.mask_key, keys.seed_digest)
                self._roster[peer].verify(keys.signature, statement)
            shared = derivation.agree(state.seal_secret, keys.seal_key)
            if peer in partners:
                state.partners[peer] = shared
            if peer in holders:
                link = Link(self.position, peer, derive.link_keys(shared, self.position, peer))
                state.neighbours[peer] = Neighbour(link, keys.mask_key)
                sealed[peer] = link.seal(rows[holders[peer]].tobytes())
        state.seal_secret = b""
        return messages.PARCELS.pack(Parcels(sealed))

    def _upload(self, state: OpenRound, request: Buffer, contribution: Contribution) -> bytes:
        sealed = messages.PARCELS.unpack(request).sized(messages.SEALED_BYTES)
        self._require_neighbours(set(sealed), set(state.neighbours), "shares")
        state.neighbours = {peer: state.neighbours[peer] for peer in sealed}
        for peer, neighbour in state.neighbours.items():
            neighbour.shares = neighbour.link.open(sealed[peer])
        lanes = contribution.take()
        self.contributed = len(state.partners) + 1 == len(self._seating(state).group(self.position))
        upload = Upload(np.empty(0, np.uint8), np.empty(0, np.uint64), (), Parcels({}))
        if self.contributed:
            subject = derivation.subject(contribution.task_digest, contribution.metric_names)
            masks.apply(lanes, self._masks(state, subject))
            receipt = self._receipt(state)
            receipts = {
                peer: n.link.vouch(receipt) for peer, n in state.neighbours.items() if self._wary
            }
            values = contribution.layout.pack(lanes.values)
            upload = Upload(values, lanes.tally, contribution.metric_names, Parcels(receipts))
        state.mask_secret, state.seed, state.partners = b"", b"", {}
        return messages.UPLOAD.pack(upload)

    def _masks(self, state: OpenRound, subject: bytes) -> list[masks.Mask]:
        derive, seats, pads = self._derivation(state), self._seating(state), []
        if seats.has_self_mask(self.position):
            pads.append(derive.self_mask(state.seed, self.position, subject))
        for peer, shared in state.partners.items():
            pads.append(derive.partner_mask(shared, self.position, peer, subject))
        for peer in seats.mask_peers(self.position):
            if peer in state.neighbours:
                shared = derivation.agree(state.mask_secret, state.neighbours[peer].mask_key)
                pads.append(derive.pair_mask(shared, self.position, peer, subject))
        return pads

    def _receipt(self, state: OpenRound) -> bytes:
        """What a client vouches for once it has masked.

        On the complete graph that is whose shares it had, and all must have had the same. So no
        mask is missing between two others on the list, either.
        """
        if not self._tolerance.complete:
            return b"masked"
        present = messages.bitmap([self.position, *state.neighbours], len(self._roster))
        return b"masked" + hashlib.sha256(present).digest()

    def _confirm(self, state: OpenRound, request: Buffer) -> bytes:
        self._accept_survivors(state, request)
        tags = {peer: n.link.vouch(state.survivors_digest) for peer, n in state.neighbours.items()}
        return messages.PARCELS.pack(Parcels(tags))

    def _unmask(self, state: OpenRound, request: Buffer) -> bytes:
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
        shares = {
            peer: neighbour.shares[:SHARE_BYTES]
            if neighbour.survived
            else neighbour.shares[SHARE_BYTES:]
            for peer, neighbour in state.neighbours.items()
        }
        return messages.PARCELS.pack(Parcels(shares))

    def _accept_survivors(self, state: OpenRound, request: Buffer) -> None:
        """The list must hold whole groups, and a receipt must come from each listed neighbour.

        Otherwise a coordinator could split off a few clients by withholding shares.
        """
        survivors, seats = messages.SURVIVORS.unpack(request), self._seating(state)
        listed = set(survivors.listed(len(self._roster)))
        if self.position not in listed and not self._tolerance.partners_help:
            raise Refused("This client uploaded, yet it is not on the survivor list.")
        if len(listed) < self._tolerance.fewest:
            raise Refused(
                f"The list has {len(listed)} survivors; the plan needs {self._tolerance.fewest}."
            )
        if len(seats.whole(listed)) != len(listed):
            raise Refused("The survivor list splits a group, or reaches outside the cohort.")
        receipt = self._receipt(state)
        for peer in listed.intersection(seats.neighbours(self.position)):
            neighbour, tag = state.neighbours.get(peer), survivors.receipts.items.get(peer)
            if not neighbour or (self._wary and not neighbour.link.vouched(receipt, tag)):
                raise Refused(
                    f"{self._roster[peer].name} is listed as a survivor, "
                    "but did not mask with the same clients as this one."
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

    def _seating(self, state: OpenRound) -> Seating:
        return seating(self._roster, self._plan, state.number)

    def _derivation(self, state: OpenRound) -> Derivation:
        return Derivation(self._roster, self._plan, state.serial, state.number)
