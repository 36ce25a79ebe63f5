import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import logit, softmax

from tiffin.ranker_tf.fusion import RANKS, Fusion, group_of
from tiffin.ranker_tf.inputs import SLOTS, KeyEmbedding, Numbers
from tiffin.ranker_tf.interest import MATCHES, DinAttention, TargetAttention
from tiffin.ranker_tf.layout import Scale
from tiffin.ranker_tf.meanflow import InstantInterest, flow_draws


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def randomised(layer):
    random = np.random.default_rng(0)
    layer.set_weights([0.3 * random.standard_normal(weight.shape) for weight in layer.weights])
    return layer


COLUMNS = ["context_time", "counts_user_all", "cce_user", "dce_lift", "cce_store", "mbgr_item", "pce_global", "mbgr_x"]


def test_fusion_equals_an_adapter_per_group_before_a_dense_layer():
    layer = randomised(Fusion(COLUMNS, 5, adapters=True))
    request, candidate = normal(2, 3), normal(2, 4, 5)
    rows = np.concatenate([request[:, None].repeat(4, 1), candidate], -1).reshape(8, -1)
    adapted = rows.copy()
    for group in RANKS:
        columns = [group_of(name) == group for name in COLUMNS]
        ranks = np.repeat(list(RANKS), list(RANKS.values())) == group
        down, up = (weight.numpy()[columns][:, ranks] for weight in (layer.down, layer.up))
        adapted[:, columns] += rows[:, columns] @ down @ up.T
    expected = adapted @ layer.kernel.numpy() + layer.bias.numpy()
    np.testing.assert_allclose(layer.call(request, candidate), expected, atol=1e-5)


def test_adapters_start_as_the_identity():
    adapted, plain = Fusion(COLUMNS, 5, adapters=True), Fusion(COLUMNS, 5, adapters=False)
    plain.kernel.assign(adapted.kernel)
    np.testing.assert_array_equal(*(layer.call(normal(2, 3), normal(2, 4, 5)) for layer in (adapted, plain)))


def test_target_attention_equals_a_softmax_over_the_clicks_and_a_null_token():
    layer = randomised(TargetAttention(3, 4))
    query, events, matches = normal(1, 1, 3), normal(1, 5, 4), normal(1, 1, MATCHES, 5)
    found = layer.call(query, events, np.ones((1, 5), np.float32), matches).numpy().reshape(MATCHES, 5)
    heads = (query[0, 0] @ layer.query.numpy() + layer.prior.numpy()).reshape(MATCHES, 4)
    logits = heads @ events[0].T + 5 * layer.gain.numpy() * (matches[0, 0] - 1)
    weights = softmax(np.column_stack([logits, np.zeros(MATCHES)]), axis=1)
    np.testing.assert_allclose(
        found, np.column_stack([weights[:, :-1] @ events[0], -np.log(weights[:, -1])]), atol=1e-4
    )


@pytest.mark.parametrize("kind", [TargetAttention, DinAttention])
def test_attention_ignores_padding(kind):
    layer, query, events, matches = randomised(kind(3, 4)), normal(2, 6, 3), normal(2, 5, 4), normal(2, 6, MATCHES, 5)
    present = np.array([[1, 1, 0, 0, 0], [0] * 5], np.float32)
    padded = layer.call(query, events, present, matches).numpy()
    np.testing.assert_allclose(padded, layer.call(query, events[:, :2], present[:, :2], matches[..., :2]), atol=1e-5)
    assert padded[0].any()
    assert not padded[1].any()


def test_the_flows_derivative_equals_forward_mode_autodiff():
    layer = randomised(InstantInterest(4, 3, guidance=1, flow=True))
    z, v, source = map(tf.constant, normal(3, 6, 4))
    (r, t, _), context = tf.split(flow_draws(np.random.default_rng(0), (6,)), 3, axis=1), normal(6, 3)
    with tf.autodiff.ForwardAccumulator([z, t], [v, tf.ones_like(t)]) as accumulator:
        velocity = layer.velocity(z, r, t, source, context)
    np.testing.assert_allclose(layer.derivative(z, r, t, source, context, v), accumulator.jvp(velocity), atol=1e-5)


def test_the_sampler_is_logit_normal_ordered_and_often_equal():
    r, t, _ = flow_draws(np.random.default_rng(0), (20_000,)).T
    draws = logit(np.concatenate([r[r < t], t[r < t]]))
    assert (r <= t).all()
    assert [(r == t).mean(), draws.mean(), draws.std()] == pytest.approx([0.5, -0.4, 1.2], abs=0.03)


@pytest.mark.parametrize(("guidance", "flow"), [(1, True), (2, True), (1, False)])
def test_one_step_carries_the_average_to_what_the_context_calls_for(guidance, flow):
    keras.utils.set_random_seed(0)
    layer, optimizer = InstantInterest(4, 2, guidance, flow), keras.optimizers.Adam(0.01)
    average, context = tf.constant(normal(256, 4)), tf.sign(normal(256, 2))
    last = average + tf.tile(context, [1, 2])
    optimizer.build(layer.trainable_variables)

    @tf.function(autograph=False)
    def step(draws):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(layer.error(average, last, context, draws))
        optimizer.apply(tape.gradient(loss, layer.trainable_variables), layer.trainable_variables)

    for draws in flow_draws(np.random.default_rng(0), (300, 256)):
        step(draws)
    moved = (layer.call(average, context) - average).numpy() * np.tile(context, [1, 2])
    assert (moved > 0).all()
    # Guidance exaggerates the context's effect, by design.
    assert moved.mean() == pytest.approx(1, abs=0.15) if guidance == 1 else moved.mean() > 1.15


def test_keys_outside_the_vocabulary_share_one_embedding():
    layer = KeyEmbedding([7, 9], 4)
    unknown, clashing, first, second = layer.call(tf.constant([[8], [7 + SLOTS], [7], [9]])).numpy()
    np.testing.assert_array_equal([unknown, clashing, first, second], layer.table.numpy()[[0, 0, 1, 2]])


def test_a_dropped_family_looks_exactly_as_a_missing_one():
    present = {"counts_x": normal(2, 2), "cce_x": normal(2, 3), "cce_x_missing": np.zeros(2, np.float32)}
    missing = present | {"cce_x": 0 * present["cce_x"], "cce_x_missing": np.ones(2, np.float32)}
    layer = Numbers({name: Scale.of(name, values) for name, values in present.items()}, axes=1)
    dropped = layer({name: tf.constant(values) for name, values in present.items()}, tf.ones((2, 3)))
    np.testing.assert_array_equal(dropped, layer({name: tf.constant(values) for name, values in missing.items()}))
