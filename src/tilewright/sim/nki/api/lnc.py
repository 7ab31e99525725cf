"""`nki.lnc`: the instructions by which the two cores of a logical core work together."""

from tilewright.sim.nki.api.isa.cores import core_barrier, sendrecv, sendrecv_compute

__all__ = ["core_barrier", "sendrecv", "sendrecv_compute"]
