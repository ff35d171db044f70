"""A coordinator that sends what it likes, and then unmasks all that its notes allow."""

import copy
import hashlib
from itertools import product

import numpy as np
from scipy.sparse.csgraph import shortest_path

from chary.aggregate import Refused, Stage
from chary.aggregate.crypto import shamir
from chary.aggregate.encoding.layout import Layout
from chary.aggregate.protocol import derivation, masks, messages
from chary.aggregate.protocol.messages import SHARE_BYTES, Directory, Invitation, Parcels, Survivors


class Liar:
    """Each step takes a function from a client to what that client is shown, or None to skip it.

    Colluders hand over their secrets and shares, and vouch for anything.
    """

    def __init__(self, federation, colluders=(), serial=1):
        self.federation, self.colluders, self.serial = federation, set(colluders), serial
        self.roster, self.plan = federation.roster, federation.plan
        self.everyone = set(range(len(self.roster)))
        self.seating = federation.seating
        self.graph = [self.seating.neighbours(client) for client in range(len(self.roster))]
        self.derive = derivation.Derivation(self.roster, self.plan, serial, 1)
        self.refusals, self.keys, self.sealed, self.uploads, self.tags = {}, {}, {}, {}, {}
        self.masked_with, self.tasks, self.lists, self.stolen = {}, {}, {}, {}
        self.shares = {client: {} for client in self.everyone}

    def partners(self, client):
        return set(self.seating.group(client)) - {client}

    def ask(self, client, stage, request, kind, contribution=None):
        try:
            return kind.unpack(self.federation.clients[client].answer(stage, request, contribution))
        except Refused as error:
            self.refusals.setdefault(client, str(error))
            return None

    def invite(self, plan=None):
        fingerprints = self.roster.fingerprint, (plan or self.plan).fingerprint
        request = messages.INVITATION.pack(Invitation(*fingerprints, self.serial, 1))
        for client in self.everyone:
            if keys := self.ask(client, Stage.KEYS, request, messages.KEYS):
                self.keys[client] = keys
        return self

    def introduce(self, shown=None):
        clients = self.federation.clients
        self.seal_secrets = {
            c: clients[c]._round.seal_secret for c in self.colluders & self.keys.keys()
        }
        for client in list(self.keys):
            keys = shown(client) if shown else self.keys
            peers = sorted({*self.graph[client], *self.partners(client)})
            directory = Directory(tuple(keys[peer] for peer in peers if peer in keys))
            if parcels := self.ask(
                client, Stage.SHARES, messages.DIRECTORY.pack(directory), messages.PARCELS
            ):
                self.sealed[client] = parcels.items
        for colluder in self.colluders & self.sealed.keys():
            self.stolen[colluder] = state = copy.deepcopy(self.federation.clients[colluder]._round)
            for peer, neighbour in state.neighbours.items():
                if sealed := self.sealed.get(peer, {}).get(colluder):
                    both = neighbour.link.open(sealed)
                    self.shares[peer][colluder] = [both[:SHARE_BYTES], both[SHARE_BYTES:]]
        return self

    def deliver(self, senders=None, task=None):
        for client in self.sealed.keys() - self.colluders:
            chosen = senders(client) if senders else self.everyone
            if chosen is None:
                continue
            peers = [
                p for p in self.graph[client] if p in chosen and client in self.sealed.get(p, ())
            ]
            request = messages.PARCELS.pack(Parcels({p: self.sealed[p][client] for p in peers}))
            self.tasks[client] = task(client) if task else self.federation.task
            contribution = self.federation.contribution(client, self.tasks[client])
            if upload := self.ask(client, Stage.UPLOAD, request, messages.UPLOAD, contribution):
                self.uploads[client], self.masked_with[client] = upload, peers
        return self

    def announce(self, survivors=None):
        """Show the lists, and collect confirmations or, from trusting clients, shares."""
        for client in self.uploads:
            listed = survivors(client) if survivors else self.everyone
            if listed is None:
                continue
            self.lists[client] = bitmap = messages.bitmap(listed, len(self.roster))
            receipts = {peer: upload.receipts.items for peer, upload in self.uploads.items()}
            request = messages.SURVIVORS.pack(
                Survivors(bitmap, self._mail(client, receipts, self._receipt(client)))
            )
            if self.plan.tolerance.coordinator == "curious":
                self._collect(client, request)
            elif tags := self.ask(client, Stage.CONFIRM, request, messages.PARCELS):
                self.tags[client] = tags.items
        return self

    def unmask(self, asked=None):
        for client in self.tags.keys() & (asked or self.everyone):
            statement = hashlib.sha256(self.lists[client]).digest()
            self._collect(client, messages.PARCELS.pack(self._mail(client, self.tags, statement)))
        return self

    def learned(self):
        """The smallest groups of honest clients whose true sum it can compute."""
        seeds, secrets = self._rebuild()
        hidden, lanes = np.zeros((len(self.roster),) * 2), {}
        layout = Layout(self.plan, self.federation.task)
        for client, upload in self.uploads.items():
            has_own = self.seating.has_self_mask(client)
            if not len(upload.values) or (has_own and client not in seeds):
                continue
            subject = derivation.subject(self.tasks[client].digest, ())
            known = [self.derive.self_mask(seeds[client], client, subject)] if has_own else []
            for peer in self.partners(client):
                if peer in self.stolen:
                    shared = derivation.agree(self.seal_secrets[peer], self.keys[client].seal_key)
                    known.append(self.derive.partner_mask(shared, client, peer, subject))
                else:
                    hidden[client, peer] = 1
            for peer in set(self.masked_with[client]) & set(self.seating.mask_peers(client)):
                if client in secrets or peer in secrets:
                    own, other = (client, peer) if client in secrets else (peer, client)
                    shared = derivation.agree(secrets[own], self.keys[other].mask_key)
                    known.append(self.derive.pair_mask(shared, client, peer, subject))
                else:
                    hidden[client, peer] = 1
            lanes[client] = layout.zeros()
            layout.add_packed(lanes[client].values, self.uploads[client].values)
            masks.apply(lanes[client], [-mask for mask in known])
        # A sum that holds a client must hold everyone with whom it has a hidden mask.
        reached = np.unique(np.isfinite(shortest_path(hidden)), axis=0)
        groups = [set(np.flatnonzero(row).tolist()) for row in reached]
        return [g for g in groups if g <= lanes.keys() and self._is_true_sum(g, lanes)]

    def _is_true_sum(self, group, lanes):
        total = sum(lanes[client].values for client in group)
        truth = sum(self.federation.contribution(c, self.tasks[c]).take().values for c in group)
        return not ((total - truth).astype(np.uint64) % 2**self.plan.bits).any()

    def _receipt(self, client):
        if not self.plan.tolerance.complete:
            return b"masked"
        present = messages.bitmap([client, *self.masked_with[client]], len(self.roster))
        return b"masked" + hashlib.sha256(present).digest()

    def _mail(self, client, sent, statement):
        items = {}
        for peer in self.graph[client]:
            if peer in self.stolen and client in self.stolen[peer].neighbours:
                items[peer] = self.stolen[peer].neighbours[client].link.vouch(statement)
            elif client in sent.get(peer, ()):
                items[peer] = sent[peer][client]
        return Parcels(items)

    def _collect(self, client, request):
        if opened := self.ask(client, Stage.UNMASK, request, messages.PARCELS):
            listed = np.unpackbits(np.frombuffer(self.lists[client], np.uint8))
            for peer, share in opened.items.items():
                self.shares[peer].setdefault(client, [None, None])[0 if listed[peer] else 1] = share

    def _rebuild(self):
        threshold = self.plan.tolerance.threshold
        found = [{}, {colluder: state.mask_secret for colluder, state in self.stolen.items()}]
        for client, which in product(self.everyone, (0, 1)):
            held = {
                self.graph[client].index(peer): pair[which]
                for peer, pair in self.shares[client].items()
                if pair[which]
            }
            if len(held) >= threshold:
                rows = np.frombuffer(b"".join(held.values()), shamir.ELEMENT).reshape(len(held), -1)
                found[which][client] = shamir.combine(list(held), rows)
        return found
