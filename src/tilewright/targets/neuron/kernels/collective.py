"""Exchanges between the ranks of a tensor-parallel model."""

from tilewright.targets.neuron.graph.shards import Collective
from tilewright.targets.neuron.schedule.terms import Stored
from tilewright.targets.neuron.writer.kernel import KernelBuilder


def all_reduce(k: KernelBuilder) -> str:
    return f"Adds up {list(k.step.shape)} over {_exchange(k, 'all_reduce', op='nl.add')} ranks"


def all_gather(k: KernelBuilder) -> str:
    return f"Puts {list(k.step.shape)} together from {_exchange(k, 'all_gather', collective_dim=0)} ranks"


def reduce_scatter(k: KernelBuilder) -> str:
    ranks = _exchange(k, "reduce_scatter", collective_dim=0, op="nl.add")
    return f"Adds up its own {list(k.step.shape)} over {ranks} ranks"


def _exchange(k: KernelBuilder, name: str, **arguments: object) -> int:
    op, (source,), ((_, view),) = k.step.node.op, k.step.operands, k.step.results
    assert isinstance(op, Collective) and isinstance(source, Stored)
    k.code.op(
        f"ncc.{name}",
        srcs=f"[{k.memory.whole(source.view.buffer)}]",
        dsts=f"[{k.memory.whole(view.buffer, writes=True)}]",
        replica_group=f"ncc.ReplicaGroup([{list(range(op.ranks))}])",
        **arguments,
    )
    return op.ranks
