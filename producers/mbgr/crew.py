"""What the workers of a data-parallel training tell each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

T = TypeVar("T")


@dataclass(frozen=True)
class Crew:
    """One worker's place in a process group, or alone without one. All must make the same calls, in the same order."""

    group: distributed.ProcessGroup | None = None

    @property
    def rank(self) -> int:
        return self.group.rank() if self.group else 0

    @property
    def size(self) -> int:
        return self.group.size() if self.group else 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, work: Callable[..., T], *arguments: Any) -> T:
        """Only the leader does the work, and all get its result."""
        results: list[Any] = [work(*arguments) if self.leads else None]
        if self.size > 1:
            distributed.broadcast_object_list(results, src=0, group=self.group)
        return results[0]

    def pool_gradients(self, network: nn.Module) -> None:
        """Give all the sum of everyone's gradients. A parameter that no one used keeps none, so Adam leaves it be.

        DistributedDataParallel would need a backward pass from every worker, also from one with no label.
        """
        if self.size == 1:
            return
        parameters = list(network.parameters())
        own = [torch.zeros_like(weights) if weights.grad is None else weights.grad for weights in parameters]
        used = own[0].new_tensor([weights.grad is not None for weights in parameters])
        message = torch.cat([*map(torch.flatten, own), used])
        distributed.all_reduce(message, group=self.group)
        *sums, users = message.split([*map(torch.numel, own), len(used)])
        for weights, gradient, count in zip(parameters, sums, users.tolist(), strict=True):
            weights.grad = gradient.view_as(weights) if count else None


ALONE = Crew()
