"""
Which lanes of an asynchronous copy read the same line of global memory.

Each array is taken to start on a line. No measurement covers zero fill, or copies of 4 or 8 bytes,
which count as stores.
"""

from __future__ import annotations

import numpy as np

from vyreir.execution.costs import byte_addresses
from vyreir.execution.sites import Requests, Site, Visit
from vyreir.hardware.requests import COPY_GROUP, IDLE, Ints, source_lines


def with_sources(read: Site, write: Site) -> tuple[Requests, Ints]:
    """
    The requests of the write, with the `source_lines` of each. Where the source is unknown, its
    lanes are taken to share a line, which keeps the cost a lower bound.
    """
    reads = {} if read.addresses == "unknown" else {visit.trips: visit for visit in read.visits}

    def tagged(visit: Visit) -> Visit:
        """The line rides in the index, so that requests are pooled only if both agree."""
        tags, weights = np.zeros((1, 1), np.int64), visit.weights
        if source := reads.get(visit.trips):
            tags = _tags(read, source.indices)
            weights = source.weights if len(tags) > len(visit.indices) else weights
        indices = np.where(visit.indices == IDLE, IDLE, visit.indices * COPY_GROUP + tags)
        return visit._replace(indices=indices, weights=weights)

    both, weights = write.requests_in(list(map(tagged, write.visits)))
    return Requests(both // COPY_GROUP, weights), np.where(both == IDLE, 0, both % COPY_GROUP)


def _tags(read: Site, indices: Ints) -> Ints:
    threads = read.batch.threads
    addresses = np.full((len(indices), threads + -threads % COPY_GROUP), IDLE)
    addresses[:, :threads] = byte_addresses(read.access, indices)
    return source_lines(addresses)[:, :threads]
