from concurrent.futures import ThreadPoolExecutor

import torch
from torch import distributed

from tests.ray_cluster import LOOPBACK
from tiffin.producers.mbgr.crew import Crew


def test_gradients_add_up_and_a_parameter_that_no_worker_used_gets_none(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    store = distributed.HashStore()

    def pooled(rank):
        weights = torch.nn.ParameterList(torch.ones(2, size) for size in (1, 2, 3))
        ((rank + 1) * weights[0].sum() + (5 * weights[1].sum() if rank else 0)).backward()
        Crew(distributed.ProcessGroupGloo(store, rank, 2)).pool_gradients(weights)
        return [part.grad for part in weights]

    with ThreadPoolExecutor(2) as workers:
        for of_both, of_one, of_none in workers.map(pooled, range(2)):
            assert of_both.tolist() == [[3], [3]]
            assert of_one.tolist() == [[5, 5], [5, 5]]
            assert of_none is None
