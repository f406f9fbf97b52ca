"""The allocator one call at a time. The product only ever plays whole scripts through it."""

from math import inf

from calc.device.allocator import Allocator


class Card(Allocator):
    def __init__(self, limit=inf, *, expandable=False, descending=False):
        super().__init__(limit, expandable=expandable, descending=descending)

    def pool(self, stream=0, small=False):
        return self.call("pool_of", stream, int(small))

    def allocate(self, size, stream=0, small=False):
        return self.call("allocate", self.pool(stream, small), size)

    def free(self, block):
        self.call("free_block", block)

    def address_of(self, block):
        return int(self.read(block, 1)[0])

    def place_next_segment(self, address):
        self.set_state("next_address", address)
