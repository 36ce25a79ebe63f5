"""GCRank: the context encoders' outputs, PCE and GCF, with heads for clicks and conversions."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf
from pydantic import BaseModel

from tiffin.config.ranker import RankerConfig
from tiffin.features.counts_history import HISTORY, TARGET
from tiffin.ranker_tf.fusion import Fusion, Heads
from tiffin.ranker_tf.inputs import KeyEmbedding, Numbers
from tiffin.ranker_tf.interest import EVENT_WIDTH, DinAttention, TargetAttention, events_of, matches_of, mean_of
from tiffin.ranker_tf.layout import Layout
from tiffin.ranker_tf.meanflow import InstantInterest
from tiffin.ranker_tf.variants import Variant

MOMENT_WIDTH = 5


class Blueprint(BaseModel):
    """All that it takes to build a ranker again."""

    config: RankerConfig
    variant: Variant
    layout: Layout
    priors: list[float]


class Ranker(keras.layers.Layer):
    """Takes request features as (requests, ...) and candidate features as (requests, candidates, ...).

    Its layers make their weights on creation and are run by `call`, which spares every trace Keras's bookkeeping.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        config, variant, layout = blueprint.config, blueprint.variant, blueprint.layout
        width, scales = config.embedding_width, layout.scales
        self.request_numbers = Numbers({name: scales[name] for name in layout.request if name in scales}, axes=1)
        self.candidate_numbers = Numbers({name: scales[name] for name in layout.candidate if name in scales}, axes=2)
        self.request_keys = [name for name in layout.request if name not in (*scales, *HISTORY)]
        self.candidate_keys = [name for name in layout.candidate if name not in (*scales, *TARGET)]
        self.embed = KeyEmbedding(layout.vocabulary, width)
        request = [*self.request_numbers.columns, *np.repeat(self.request_keys, width)]
        candidate = [*self.candidate_numbers.columns, *np.repeat([TARGET[1], *self.candidate_keys], width)]

        self.attention = self.instant = None
        if variant.interest == "mean":
            request += ["pce_global"] * (width + EVENT_WIDTH)
        else:
            self.attention = (DinAttention if variant.interest == "din" else TargetAttention)(
                width, width + EVENT_WIDTH
            )
            candidate += ["pce_global"] * self.attention.width
        if variant.instant:
            self.instant = InstantInterest(width, MOMENT_WIDTH + width, config.guidance, config.instant == "meanflow")
            request += ["pce_instant"] * width
            candidate += ["pce_instant"]
        self.fusion = Fusion(request + candidate, config.members * config.width, variant.adapters)
        self.heads = Heads(config.members, config.width, blueprint.priors)
        self.calibration = self.add_weight((2, len(blueprint.priors)), "zeros", trainable=False)

    def call(self, features: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """-> (requests, candidates, heads) calibrated logits"""
        logits = tf.reduce_mean(self.members(features)[0], 0)
        logits += self.calibration[0] * logits + self.calibration[1]
        return tf.reshape(logits, tf.concat([tf.shape(features[TARGET[0]])[:2], [logits.shape[1]]], 0))

    def members(
        self, features: Mapping[str, tf.Tensor], dropped: tf.Tensor | None = None, draws: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each member's logits (members, requests * candidates, heads), and the flow's loss.

        Training gives the families that are `dropped`, and the flow's `draws`.
        """
        fields, keys, target, target_keys = (features[name] for name in (*HISTORY, *TARGET))
        item, items = self.embed.call(target_keys[..., :2]), self.embed.call(keys[..., :2])
        request = [self.request_numbers(features, dropped)]
        request += [self.embed.call(features[name]) for name in self.request_keys]
        candidate = [self.candidate_numbers(features, dropped), item]
        candidate += [self.embed.call(features[name]) for name in self.candidate_keys]

        now, area = target[:, 0, 3:], target_keys[:, 0, 2]
        history = events_of(items, fields, keys, now, area)
        if self.attention is None:
            request.append(mean_of(*history))
        else:
            candidate.append(self.attention.call(item, *history, matches_of(fields, keys, target, target_keys)))
        flow_loss = tf.constant(0.0)
        if self.instant is not None:
            # Of unit length, so that the flow's targets keep their size while the embeddings train.
            points = tf.stop_gradient(tf.math.l2_normalize(items, -1))
            instant = tf.stop_gradient(self.instant.call(mean_of(points, history.present), self._context(now, area)))
            request.append(instant)
            candidate.append(tf.reduce_sum(instant[:, None] * tf.math.l2_normalize(item, -1), -1, keepdims=True))
            if draws is not None:
                earlier, context = history.present[:, 1:], self._context(fields[:, 0, 3:5], keys[:, 0, 2])
                errors = self.instant.error(mean_of(points[:, 1:], earlier), points[:, 0], context, draws)
                flow_loss = tf.reduce_mean(errors * earlier[:, 0])
        return self.heads.call(self.fusion.call(tf.concat(request, -1), tf.concat(candidate, -1))), flow_loss

    def _context(self, moment: tf.Tensor, area: tf.Tensor) -> tf.Tensor:
        """The flow's guidance: (requests, 2) of hour and weekend, (requests,) -> (requests, MOMENT_WIDTH + width)"""
        angles = moment[:, :1] * np.array([np.pi / 12, np.pi / 6], np.float32)
        place = tf.stop_gradient(tf.math.l2_normalize(self.embed.call(area[:, None]), -1))
        return tf.concat([tf.cos(angles), tf.sin(angles), moment[:, 1:], place], -1)
