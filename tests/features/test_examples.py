import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tiffin.features.batch import Features
from tiffin.features.examples import Examples

requests = st.lists(st.integers(0, 8), min_size=1, max_size=60).map(lambda ids: np.unique(ids, return_inverse=True)[1])


def numbered(request, length=2):
    asked = np.arange(request.max() + 1)
    sequences = np.ones((len(asked), length, 1))
    return Examples(Features({"asked": asked, "sequence": sequences}, {"row": np.arange(len(request))}), request)


@given(requests, st.integers(1, 12))
def test_groups_hold_each_candidate_once_with_its_own_request(request, size):
    examples = numbered(request)
    groups = examples.groups(size)
    block, real = examples.block(groups, ["asked", "row"]), groups >= 0
    assert sorted(block["row"][real]) == list(range(len(request)))
    assert (request[block["row"]] == block["asked"][:, None])[real].all()


@given(requests, requests)
def test_joined_pieces_keep_their_requests_and_pad_their_histories(first, second):
    joined = Examples.joined([numbered(first, 2), numbered(second, 3)])
    assert joined.features.request["asked"][joined.request].tolist() == [*first, *second]
    assert joined.features.request["sequence"][joined.request].sum((1, 2)).tolist() == [2] * len(first) + [3] * len(
        second
    )


def test_the_group_size_follows_the_usual_request():
    assert numbered(np.repeat(np.arange(100), [10] * 99 + [50])).group_size(64) == 10
    assert numbered(np.repeat(np.arange(100), [1] * 99 + [5])).group_size(64) == 1


def test_shuffling_moves_only_the_named_features():
    examples = numbered(np.arange(50))
    shuffled = examples.shuffled(("row",), seed=0).features
    assert shuffled.request["asked"].tolist() == sorted(shuffled.candidate["row"]) != shuffled.candidate["row"].tolist()
