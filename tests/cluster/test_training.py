import copy
import os
import signal
from dataclasses import replace

import pytest
import torch

from tests.producers.mbgr.logs import SMALL, job_on, towns
from tests.servers import free_port
from tiffin.cluster import connect, worker_errors
from tiffin.config.cluster import RayConfig
from tiffin.errors import TiffinError
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.distributed import train_for
from tiffin.producers.mbgr.holdout import Holdout, Judge
from tiffin.producers.mbgr.lessons import Lessons
from tiffin.producers.mbgr.network import Items, Network

EPOCHS = 6


class FatalJudge(Judge):
    """Notes each process that asks it, and kills the one that asks third."""

    def __call__(self, network):
        with self.notes.open("a") as notes:
            print(os.getpid(), file=notes)
        if len(self.notes.read_text().split()) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(network)


@pytest.fixture
def ray(ray_address):
    import ray

    connect(RayConfig(address=ray_address))
    return ray


def test_two_workers_learn_as_well_as_one_though_one_is_killed(ray_address, make_workspace, tmp_path, capfd):
    job = job_on(make_workspace(*towns(users=400), mbgr=SMALL | {"learning_rate": 0.01}))
    config, catalogue = job.config.mbgr, Catalogue.read(job.past)
    holdout = Holdout.of(Clicks.read(job.past, catalogue), catalogue, 0.2, seed=0)
    torch.manual_seed(0)
    # Random tokens, so that the towns must be learned.
    items = Items(torch.randint(16, (len(catalogue), 4)), torch.arange(len(catalogue)) + 1)
    alone = Network(config, len(catalogue.businesses), len(catalogue)).eval()
    torch.nn.init.normal_(alone.tokens, std=0.1)
    judge, fatal = (kind(holdout, catalogue, items, new_only=True) for kind in (Judge, FatalJudge))
    shared, untrained, fatal.notes = copy.deepcopy(alone), judge(alone), tmp_path / "judged"
    course = items, Lessons(holdout.early, catalogue, config), EPOCHS

    on_interrupt = signal.getsignal(signal.SIGINT)
    one = train_for(job, alone, *course, job.folder / "one", 0, judge)
    job = replace(job, ray=RayConfig(address=ray_address, workers=2))
    two = train_for(job, shared, *course, job.folder / "two", 0, fatal)

    assert max(one) > 1.5 * untrained
    assert max(two) == pytest.approx(max(one), rel=0.05)
    assert judge(shared) == pytest.approx(max(two))
    judges = fatal.notes.read_text().split()
    assert len(set(judges) - {str(os.getpid())}) == 2
    assert len(judges) == len(two) + 1, "only the lost epoch is repeated"
    assert capfd.readouterr().out == ""
    assert signal.getsignal(signal.SIGINT) is on_interrupt

    with pytest.raises(TiffinError, match=r"has 2 CPUs.*ray\.workers"):
        train_for(replace(job, ray=RayConfig(address=ray_address, workers=3)), shared, *course, job.folder / "three", 0)


def test_a_workers_error_arrives_as_it_was_raised_and_its_death_as_an_error(ray):
    def refuse():
        raise TiffinError("Bad row.")

    with pytest.raises(TiffinError, match=r"^Bad row\.$"), worker_errors():
        ray.get(ray.remote(refuse).remote())
    with pytest.raises(ZeroDivisionError), worker_errors():
        ray.get(ray.remote(lambda: 1 / 0).remote())
    with pytest.raises(TiffinError, match="lost a worker"), worker_errors():
        ray.get(ray.remote(max_retries=0)(lambda: os._exit(1)).remote())


def test_an_address_that_does_not_answer_is_refused():
    import ray

    ray.shutdown()
    with pytest.raises(TiffinError, match=r"Cannot join the Ray cluster at 127\.0\.0\.1:.*ray\.address"):
        connect(RayConfig(address=f"127.0.0.1:{free_port()}"))


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:10001", "127.0.0.1", "127.0.0.1:70000", ""])
def test_only_a_running_clusters_address_is_a_setting(address):
    with pytest.raises(ValueError, match="host:port"):
        RayConfig(address=address)
