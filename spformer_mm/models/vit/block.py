"""timm's ViT block on ``[B,N,C]``, with the matrix products of ``ops.onednn``."""

from functools import partial
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from spformer_mm.ops.grid import NORM_EPS
from spformer_mm.ops.onednn import LONG_SEQUENCE, attention, linear


class Linear(nn.Linear):
    def forward(self, tokens: Tensor) -> Tensor:
        return linear(tokens, self.weight, self.bias)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.num_heads = heads
        self.qkv, self.proj = Linear(width, 3 * width), Linear(width, width)

    def forward(self, tokens: Tensor, **_: Any) -> Tensor:
        heads = self.qkv(tokens).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(attention(*heads.unbind()).transpose(1, 2).flatten(2))


class CheckpointedMlp(nn.Module):
    """Recomputes the GELU in the backward pass of long sequences, saving 25% of the memory."""

    def __init__(self, in_features: int, hidden_features: int, **_: Any) -> None:
        super().__init__()
        self.fc1, self.act = Linear(in_features, hidden_features), nn.GELU()
        self.fc2 = Linear(hidden_features, in_features)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.fc1(tokens)
        if tokens.shape[1] < LONG_SEQUENCE or not torch.is_grad_enabled():
            return self._project_output(hidden)
        # Recomputation stops once fc2 has its input, so the product is not repeated.
        return checkpoint(
            self._project_output, hidden, use_reentrant=False, preserve_rng_state=False
        )

    def _project_output(self, hidden: Tensor) -> Tensor:
        return self.fc2(self.act(hidden))


def build_vit_block(width: int, heads: int, layer_scale: float | None, drop_path: float) -> Block:
    layers: Any = {'norm_layer': partial(nn.LayerNorm, eps=NORM_EPS), 'mlp_layer': CheckpointedMlp}
    block: Any = Block(width, heads, init_values=layer_scale, drop_path=drop_path, **layers)
    block.attn = Attention(width, heads)
    return block
