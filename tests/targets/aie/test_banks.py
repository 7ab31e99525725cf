"""Addresses in a tile's memory."""

from tilewright.targets.aie.allocation.banks import Request, addresses

BANK = 16 << 10


def test_in_a_full_tile_the_weights_keep_out_of_the_frames_banks():
    frame = Request(41888, 0.5)
    inputs = [Request(5504, 0.1, half, 0.15) for half in (0, 1)]
    weights = [Request(5760, 1.0, half, 0.16) for half in (0, 1)]
    requests = (frame, *inputs, *weights)
    spans = [range(at, at + x.size) for at, x in zip(addresses(requests, 4, BANK), requests, strict=True)]
    taken = [byte for span in spans for byte in span]
    assert len(set(taken)) == len(taken) and min(taken) >= 0 and max(taken) < 4 * BANK
    banks = [{byte // BANK for byte in span} for span in spans]
    assert banks[0].isdisjoint(banks[3] | banks[4])
