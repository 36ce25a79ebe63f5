"""A causal language model's last hidden states, averaged over each prompt's content (GCRank, Eqs. 4-6)."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tiffin.producers.text.packing import PACK_TOKENS, Pack, pack

MAX_TOKENS = 384


def can_pack(config: Any) -> bool:
    """Whether the model's layers are the ones that `packed_means` computes."""
    window = getattr(config, "sliding_window", None) or MAX_TOKENS
    return (
        config.model_type in ("llama", "mistral", "qwen2")
        and config.hidden_act == "silu"
        and not getattr(config, "mlp_bias", False)
        and window >= MAX_TOKENS
    )


@torch.inference_mode()
def plain_means(backbone: Any, prompts: Sequence[list[int]], skip: int) -> Tensor:
    """(prompts, width), leaving out the first `skip` tokens. For any architecture: batches of one length, unpadded."""
    by_length = defaultdict(list)
    for index, prompt in enumerate(prompts):
        by_length[len(prompt)].append(index)
    order, means = [], []
    for length, members in by_length.items():
        for batch in torch.tensor(members).split(max(1, PACK_TOKENS // length)):
            tokens = torch.tensor([prompts[index] for index in batch], device=backbone.device)
            states = backbone(input_ids=tokens, use_cache=False).last_hidden_state
            order.append(batch)
            means.append(states[:, skip:].float().mean(1).cpu())
    return torch.cat(means)[torch.cat(order).argsort()]


@torch.inference_mode()
def packed_means(backbone: Any, prompts: Sequence[list[int]], skip: int) -> Tensor:
    """As `plain_means`, for the Llama family, on prefix trees."""
    means = torch.empty(len(prompts), backbone.config.hidden_size)
    for tree in pack(prompts):
        states = _states(backbone, tree).float().cpu()
        position = torch.arange(tree.paths.shape[1])
        content = (position >= skip) & (position < torch.from_numpy(tree.lengths)[:, None])
        weights = content / content.sum(1, keepdim=True)
        paths = torch.from_numpy(tree.paths)
        means[tree.prompts] = functional.embedding_bag(paths, states, mode="sum", per_sample_weights=weights)
    return means


class TreeAttention:
    """Each node attends to the path that leads to it. Rows of unequal length are squared off here, and only here."""

    def __init__(self, backbone: Any, tree: Pack) -> None:
        tensor = partial(torch.as_tensor, device=backbone.device)
        config = backbone.config
        self.heads, self.groups = config.num_attention_heads, config.num_key_value_heads
        paths, lengths = tensor(tree.paths), tensor(tree.lengths)[:, None]
        position = tensor(tree.shared)[:, None] + tensor(range((tree.lengths - tree.shared).max()))
        owned = position < lengths  # (prompts, most owned)
        future = tensor(range(paths.shape[1])) > position[:, :, None]
        mask = torch.where(future, -torch.inf, 0).to(backbone.dtype)
        # Heads that share keys and values are rows of one product: (prompts * groups, heads per group * most owned, .)
        self.mask = mask[:, None].repeat(1, self.groups, self.heads // self.groups, 1).flatten(0, 1)

        def rows(nodes: Tensor, heads: int) -> Tensor:
            """Rows of a (nodes * heads, head width) matrix, in the order (prompt, head, position)."""
            return (nodes[:, None] * heads + tensor(range(heads))[:, None]).flatten()

        self.queries = rows(paths.gather(1, position.minimum(lengths - 1)), self.heads)
        self.keys = rows(paths, self.groups)
        self.results = tensor(range(len(self.queries))).view(len(paths), self.heads, -1).mT[owned].flatten()
        cos, sin = backbone.rotary_emb(mask, tensor(tree.positions)[None])
        self.width = cos.shape[-1]
        sin[..., : self.width // 2] *= -1
        self.cos, self.sin = cos.transpose(0, 1), sin.transpose(0, 1)  # (nodes, 1, head width)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """(nodes, heads * head width), 2 x (nodes, groups * head width) -> (nodes, heads * head width)"""
        queries = self._gather(self._rotate(query), self.queries)
        keys, values = self._gather(self._rotate(key), self.keys), self._gather(value, self.keys)
        # On short prompts, two batched products take a third of the time of the CPU's flash attention.
        scores = torch.baddbmm(self.mask, queries, keys.mT, alpha=self.width**-0.5)
        weights = scores.softmax(-1, torch.float32).to(scores.dtype)
        return (weights @ values).view(-1, self.width).index_select(0, self.results).view_as(query)

    def _rotate(self, vectors: Tensor) -> Tensor:
        heads = vectors.view(len(vectors), -1, self.width)
        return heads.roll(self.width // 2, -1).mul_(self.sin).addcmul_(heads, self.cos)

    def _gather(self, vectors: Tensor, rows: Tensor) -> Tensor:
        return vectors.view(-1, self.width).index_select(0, rows).view(len(self.mask), -1, self.width)


def _states(backbone: Any, tree: Pack) -> Tensor:
    """(nodes, width)"""
    attend = TreeAttention(backbone, tree)
    states = backbone.embed_tokens(torch.as_tensor(tree.tokens, device=backbone.device))
    for layer in backbone.layers:
        attention, mlp = layer.self_attn, layer.mlp
        normed = _normalise(states, layer.input_layernorm)
        states += attention.o_proj(attend(attention.q_proj(normed), attention.k_proj(normed), attention.v_proj(normed)))
        normed = _normalise(states, layer.post_attention_layernorm)
        states += mlp.down_proj(functional.silu(mlp.gate_proj(normed), inplace=True).mul_(mlp.up_proj(normed)))
    return _normalise(states, backbone.norm)


def _normalise(states: Tensor, norm: Any) -> Tensor:
    """RMSNorm, without the float32 copies that PyTorch's makes on a CPU."""
    squares = torch.linalg.vector_norm(states, dim=-1, keepdim=True, dtype=torch.float32).square_()
    scale = (squares / states.shape[-1] + norm.variance_epsilon).rsqrt_()
    return (states * scale.to(states.dtype)).mul_(norm.weight)
